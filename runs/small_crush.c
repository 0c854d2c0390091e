/* TestU01's SmallCrush on the uint32 words of standard input.
 *
 *     cc -O2 runs/small_crush.c -ltestu01 -o small_crush
 *     python -m runs.random_streams counters | ./small_crush
 */
#include <stdio.h>
#include <stdlib.h>
#include <testu01/bbattery.h>

static unsigned next(void) {
    unsigned word;
    if (fread_unlocked(&word, sizeof word, 1, stdin) != 1) exit(EXIT_FAILURE);
    return word;
}

int main(void) { bbattery_SmallCrush(unif01_CreateExternGenBits("stdin", next)); }
