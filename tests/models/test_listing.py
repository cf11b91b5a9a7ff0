import subprocess
import sys

SCRIPT = """
import tfcyto
held = b"x" * 1_500_000_000
tiny = tfcyto.list_networks("tiny", profile=True, size=16).loc["tiny"]
print(tiny["seconds_per_image"], tiny["peak_bytes"])
"""


def test_a_plain_script_can_profile_and_its_own_memory_is_not_counted(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    seconds, peak = map(float, done.stdout.split())
    assert 0 < seconds < 1 and 1e8 < peak < 1.5e9
