"""Where a process stands among the hosts of a run. This is no part of the run's settings."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from nlrl.experiment.settings import STRICT


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Cluster:
    coordinator: str | None = None
    """HOST:PORT of process 0, to train on several hosts."""
    processes: PositiveInt | None = None
    """How many take part."""
    process_id: NonNegativeInt | None = None
    """This one's number, from 0. Process 0 writes the run's folder."""
    slurm: bool = False
    """Take those three from `srun`, which starts one process for each GPU."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16):
                raise ValueError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}.")
        given = [each is not None for each in (self.coordinator, self.processes, self.process_id)]
        if any(given) and not all(given) and not self.slurm:
            raise ValueError("--coordinator, --processes and --process-id go together.")
        if self.processes and (self.process_id or 0) >= self.processes:
            raise ValueError(f"--process-id must be from 0 to {self.processes - 1}.")
        return self
