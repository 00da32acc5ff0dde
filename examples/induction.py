"""Which weights make pythia-14m copy from earlier in its text?

    python examples/induction.py

A prompt is some random words, and then their first few again. The score is the logit of the word that came next the
first time, less that of another word of the list. A model that merely repeats words scores 0.
"""

import random
import re

from unweave import VPDDecomposition
from unweave.vpd.analysis.attention import analyse_attention, pair_name
from unweave.vpd.analysis.behaviours import explain_behaviour

vpd = VPDDecomposition.from_pretrained("hub_cards/vpd-pythia-14m")
rng = random.Random(0)


def case():
    words = [f" {word}" for word in rng.sample(vpd.chat.words[:4000], 10)]
    repeated = rng.randint(2, 6)
    return "".join(words + words[:repeated]), words[repeated], words[repeated + 2]


choosing, held_out = [case() for _ in range(32)], [case() for _ in range(64)]
finding = explain_behaviour(vpd, choosing, held_out, count=8, most_kl=0.01)
print(finding.headline())
print(f"That is {finding.share_lost('removed'):.0%} of the behaviour, against {finding.share_lost('random'):.0%}.")
for driver in finding.drivers:
    print(f"  {driver.name:<58} effect {driver.effect:.2f}  KL {driver.kl:.3f}  {driver.label or ''}")

# What do the heads of the strongest driver's layer attend by?
layer = int(re.search(r"\d+", finding.drivers[0].name)[0])
attention = analyse_attention(vpd, layer, case()[0])
print(attention.headline())
for number, head in enumerate(attention.heads):
    print(f"  head {number}:", ", ".join(f"{pair_name(pair)} ({pair.strength:.1f})" for pair in head.pairs))
