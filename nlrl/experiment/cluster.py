"""Where a process stands among the hosts of a run. This is no part of the run's settings."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from nlrl.experiment.settings import settings_class


@settings_class
class Cluster:
    """How this process finds the others."""

    coordinator: str | None = None
    """Train on several hosts, whose process 0 listens at this HOST:PORT."""
    processes: PositiveInt | None = None
    """The number of processes that train together."""
    process_id: NonNegativeInt | None = None
    """This process's number, from 0. Process 0 writes the run's folder."""
    slurm: bool = False
    """Find the other processes through `srun`, which starts one for each GPU."""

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
