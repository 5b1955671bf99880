"""`python -m bvmjax`."""

from bvmjax.cli import main

main()
