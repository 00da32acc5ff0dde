"""How does pythia-14m choose " her" over " his"?

    python examples/her_or_his.py

Half of the prompts want each pronoun, so a model that always prefers one scores 0. The held-out prompts have other
people and other verbs. All are model-written.
"""

import itertools

from unweave import VPDDecomposition
from unweave.vpd import editing
from unweave.vpd.analysis.behaviours import explain_behaviour

PEOPLE = [
    *(("the princess", "the prince"), ("the woman", "the man"), ("my mother", "my father"), ("Mary", "John")),
    *(("the queen", "the king"), ("the girl", "the boy"), ("my sister", "my brother"), ("Sarah", "David")),
]
VERBS = ["lost", "picked up", "went back to", "raised", "talked about", "could not find"]


def cases(people, verbs):
    for (she, he), verb in itertools.product(people, verbs):
        yield f"That day {she} {verb}", " her", " his"
        yield f"That day {he} {verb}", " his", " her"


vpd = VPDDecomposition.from_pretrained("hub_cards/vpd-pythia-14m")
choosing, held_out = cases(PEOPLE[:4], VERBS[:3]), cases(PEOPLE[4:], VERBS[3:])
finding = explain_behaviour(vpd, choosing, held_out, count=3, most_kl=0.01)
print(finding.headline())
print(f"That is {finding.share_lost('removed'):.0%} of the behaviour, against {finding.share_lost('random'):.0%}.")
for driver in finding.drivers:
    print(f"  {driver.name:<58} effect {driver.effect:.2f}  KL {driver.kl:.3f}  {driver.label or ''}")

for name, edits in (("Before", []), ("After", editing.remove_all(vpd, finding.members))):
    print(f"{name}: The queen raised{editing.generate(vpd, edits, 'The queen raised', 6)}")
