"""The tuned loop under torch.compile, which pays off on long jobs."""

from functools import partial

from recipe import run_peer
from tuned_pytorch import prepare

if __name__ == "__main__":
    run_peer(partial(prepare, compile=True))
