"""`python -m unweave`, which is also what `torchrun -m` and `accelerate launch -m` run."""

from _unweave_launcher import main

main()
