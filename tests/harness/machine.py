"""The NixOS test driver's machine interface, on a network namespace."""

import os
import subprocess

from .shell import ENVIRONMENT, eventually

# Multiplies every timeout, for a kernel that checks each of its own steps.
PATIENCE = int(os.environ.get("VPNGUARD_PATIENCE", "1"))


class Machine:
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace

    def environment(self) -> dict[str, str]:
        return ENVIRONMENT

    @staticmethod
    def _shell(command: str, timeout: int) -> list[str]:
        return ["timeout", "--kill-after=2", str(timeout), "bash", "-c", f"set -euo pipefail; {command}"]

    def _run(self, command: str, timeout: int) -> subprocess.CompletedProcess[str]:
        argv = ["ip", "netns", "exec", self.namespace, *self._shell(command, timeout)]
        return subprocess.run(argv, input="", capture_output=True, text=True, env=self.environment(), check=False)

    def execute(self, command: str, timeout: int = 60) -> tuple[int, str]:
        """As in the driver, a command left in the background must redirect its output."""
        done = self._run(command, PATIENCE * timeout)
        return done.returncode, done.stdout

    def _expect(self, success: bool, commands: tuple[str, ...], timeout: int) -> str:
        output = ""
        for command in commands:
            done = self._run(command, PATIENCE * timeout)
            if (done.returncode == 0) != success:
                raise AssertionError(
                    f"{self.namespace}: `{command}` exited with {done.returncode}\n{done.stdout}{done.stderr}"
                )
            output += done.stdout
        return output

    def succeed(self, *commands: str, timeout: int = 60) -> str:
        return self._expect(True, commands, timeout)

    def fail(self, *commands: str, timeout: int = 60) -> str:
        return self._expect(False, commands, timeout)

    def _wait(self, success: bool, command: str, timeout: int) -> str:
        attempts: list[subprocess.CompletedProcess[str]] = []

        def done() -> bool:
            attempts.append(self._run(command, PATIENCE * timeout))
            return (attempts[-1].returncode == 0) == success

        if not eventually(done, PATIENCE * timeout):
            last = attempts[-1]
            raise AssertionError(f"{self.namespace}: waited {timeout} s for `{command}`\n{last.stdout}{last.stderr}")
        return attempts[-1].stdout

    def wait_until_succeeds(self, command: str, timeout: int = 60) -> str:
        return self._wait(True, command, timeout)

    def wait_until_fails(self, command: str, timeout: int = 60) -> str:
        return self._wait(False, command, timeout)
