"""What is wrong with an environment, in its author's terms: first by tracing it, then by playing it."""

from jaxpg.envs.base import Environment
from jaxpg.envs.check.playing import Play
from jaxpg.envs.check.subject import Finding, Subject
from jaxpg.envs.check.tracing import check_randomness, check_shapes


def check_env(env: Environment) -> list[Finding]:
    """Everything found in `env`, errors first. It is played only once it traces with steady shapes."""
    subject = Subject(env)
    findings = list(check_shapes(subject))
    if subject.playable:
        findings += check_randomness(subject)
        findings += Play(subject).findings()
    return sorted(findings, key=lambda finding: finding.severity)
