"""DistilBERT as a masked denoiser, and its sentiment classifier as a reward."""

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

import fluxlite_nb as fl

DENOISER = "distilbert/distilbert-base-uncased"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Networks:
    """Both networks, with a count of the sentences that they have been given."""

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(DENOISER)
        self.language = AutoModelForMaskedLM.from_pretrained(DENOISER).eval()
        self.sentiment = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER).eval()
        self.calls = 0
        # Left to itself, DistilBERT fills a row of masks with punctuation.
        tokens = self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer)))
        self.banned = torch.tensor([0 if token.isalpha() else -np.inf for token in tokens])

    @torch.no_grad()
    def logits(self, x):
        self.calls += len(x)
        return self.language(torch.from_numpy(x)).logits.add_(self.banned)

    @torch.no_grad()
    def positivity(self, x):
        """The log-odds that a sentence is positive."""
        self.calls += len(x)
        negative, positive = self.sentiment(torch.from_numpy(x)).logits.T
        return positive - negative

    def denoiser(self, beginning, words):
        """Continues `beginning` with so many `words` and a full stop."""
        prompt = self.tokenizer(f"{beginning} {self.tokenizer.mask_token * words}.").input_ids
        mask = self.tokenizer.mask_token_id
        return fl.MaskedDenoiser(self.logits, len(prompt), len(self.tokenizer), mask, prompt=prompt)
