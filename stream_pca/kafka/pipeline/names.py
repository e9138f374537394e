"""The names that a pipeline uses in a cluster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TopicNames:
    """A pipeline's topic names. `pipeline` is also the id of its consumer group."""

    pipeline: str

    @property
    def scores(self) -> str:
        return f"{self.pipeline}.scores"

    @property
    def components(self) -> str:
        return f"{self.pipeline}.components"

    @property
    def dead_letters(self) -> str:
        return f"{self.pipeline}.dead-letters"

    @property
    def alerts(self) -> str:
        return f"{self.pipeline}.alerts"

    @property
    def alarm_actions(self) -> str:
        """Exists only once an alarm has been acknowledged or shelved."""
        return f"{self.pipeline}.alarm-actions"

    @property
    def journal(self) -> str:
        return f"{self.pipeline}.journal"

    @property
    def checkpoints(self) -> str:
        return f"{self.pipeline}.checkpoints"

    @property
    def progress(self) -> str:
        return f"{self.pipeline}.progress"

    @property
    def settings(self) -> str:
        return f"{self.pipeline}.settings"

    @property
    def replies(self) -> str:
        return f"{self.pipeline}.replies"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.scores, self.components, self.dead_letters, self.alerts

    @property
    def internal(self) -> tuple[str, ...]:
        return self.journal, self.checkpoints, self.replies, self.progress, self.settings
