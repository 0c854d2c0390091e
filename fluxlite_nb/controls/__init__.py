"""How jump rates are chosen: fixed rules, HEU, and D-VCG with its bases."""
