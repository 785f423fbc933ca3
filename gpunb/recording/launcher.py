"""What a scheduler or launcher says of this process: its rank, its job, and who started the ranks."""

import os
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2s

# Innermost first: torchrun under srun has both.
_RANK_KEYS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_JOB_KEYS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")


def digest(*parts: object) -> str:
    """Stand for names and paths in a log, without giving them away."""
    return blake2s(repr(parts).encode(), digest_size=8).hexdigest()


def rank_key(environ: Mapping[str, str]) -> str | None:
    # A Slurm batch script has SLURM_PROCID too, but only a step has ranks.
    keys = _RANK_KEYS if "SLURM_STEP_ID" in environ or "SLURM_JOB_ID" not in environ else _RANK_KEYS[:-1]
    return next((key for key in keys if environ.get(key, "").isdecimal()), None)


def rank() -> int | None:
    key = rank_key(os.environ)
    return int(os.environ[key]) if key else None


def attempt() -> str | None:
    """Name the job on all its machines. A requeued job keeps its name."""
    key = next((key for key in _JOB_KEYS if os.environ.get(key)), None)
    return key and digest(key, os.environ[key], os.environ.get("SLURM_STEP_ID"))


def launcher_pid() -> int | None:
    """Return the nearest ancestor that is no rank itself, below which all of this machine's ranks run."""
    import psutil

    if (key := rank_key(os.environ)) is None:
        return None
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            if ancestor.environ().get(key) == os.environ[key]:
                continue
        # A container's first process may be a rank, and its init says nothing of a job.
        return ancestor.pid if ancestor.pid > 1 else None
    return None


def identity_of(pid: int) -> str:
    import psutil

    return digest(pid, psutil.Process(pid).create_time())
