"""What setup installs in a worktree's sandbox home is available to its steps."""

import os
import shutil
import zipfile

from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.tools import need, unavailable

SANDBOX = {"isolation": "sandbox"}
OFFLINE = SANDBOX | {"network": False}


def system_program(name):
    """Find a program that any user can run. The one on the tests' PATH may be in root's home."""
    return shutil.which(name, path=f"/usr/local/bin:{os.defpath}") or unavailable(
        f"{name} is not installed: run .ci/install-tools"
    )


def write_wheel(folder):
    files = {
        "greet.py": "def main(): print('from pip')",
        "greet-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1",
        "greet-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main",
        "greet-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / "greet-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def test_pip_user_install_goes_to_the_sandbox_home_and_real_packages_stay_visible(machine):
    python = "/usr/bin/python3"
    if not os.access(python, os.X_OK):
        unavailable("python3 is not installed: run .ci/install-tools")
    write_wheel(machine.worktree)
    machine.sh(f"""
        site=$({python} -m site --user-site); mkdir -p $site ~/.local/bin
        echo 'print("from the real home")' > $site/mine.py
    """)
    machine.env |= {"PIP_CACHE_DIR": "/closed", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    machine.env["PATH"] += f":{machine.home}/.local/bin"
    setup = machine.step(f"{python} -m pip install --user --no-index *.whl", SANDBOX)
    assert setup.status == 0, setup.output
    step = machine.step(f"greet; {python} -m mine", OFFLINE)
    assert step.output == "from pip\nfrom the real home\n"
    assert list(machine.home.glob(".local/[bl]i?/**/greet*")) == []


def test_npm_installs_from_a_registry_and_later_from_its_cache(machine):
    machine.env["PATH"] += f":{os.path.dirname(system_program('npm'))}"  # noqa: PTH120
    machine.run(["tee", machine.worktree / "package.json"], '{"scripts": {"test": "greet"}}')
    with NpmRegistry() as registry:
        program = {"cli.js": "#!/usr/bin/env node\nconsole.log('from npm')"}
        registry.publish("greet", "1.0.0", program, bin={"greet": "cli.js"})
        machine.env |= {"NPM_CONFIG_REGISTRY": registry.url, "npm_config_cache": "/closed"}
        machine.env |= {f"NPM_CONFIG_{name}": "false" for name in ("AUDIT", "UPDATE_NOTIFIER")}
        setup = machine.step("npm install greet", SANDBOX)
    assert setup.status == 0, setup.output
    step = machine.step("rm -r node_modules; npm ci -s --offline; npm test -s", OFFLINE)
    assert step.output == "from npm\n"


def test_c_program_links_to_the_library_that_setup_built(machine):
    gcc = need("gcc")
    setup = f"""
        mkdir -p ~/.local/lib
        echo 'int answer(void) {{ return 42; }}' | {gcc} -shared -xc -o ~/.local/lib/libanswer.so -
    """
    assert machine.step(setup, SANDBOX).status == 0
    script = f"""
        echo 'int answer(void); int main(void) {{ return answer(); }}' > main.c
        {gcc} main.c -L ~/.local/lib -lanswer; LD_LIBRARY_PATH=~/.local/lib ./a.out
    """
    step = machine.step(script, OFFLINE)
    assert (step.status, step.output) == (42, "")


def test_step_in_the_checkout_gets_a_temporary_home(machine):
    for _ in range(2):
        step = machine.step("mkdir ~/once", SANDBOX, folder=machine.checkout, read_only=True)
        assert step.status == 0


def test_version_manager_files_are_visible_in_the_sandbox_home(machine):
    machine.sh("mkdir -p ~/.rustup ~/.cargo/bin; echo stable > ~/.rustup/a; touch ~/.cargo/bin/b")
    machine.env["PATH"] += f":{machine.home}/.cargo/bin"
    script = "cat ~/.rustup/a ~/.cargo/bin/b; mkdir ~/.cargo/registry; touch ~/.cargo/bin/new"
    step = machine.step(script, SANDBOX)
    assert (step.status, step.output) == (0, "stable\n")
    assert os.listdir(machine.home / ".cargo") == ["bin"]  # noqa: PTH208


def test_agent_login_is_linked_for_one_step_and_ignores_a_planted_symlink(machine):
    machine.sh("mkdir outside ~/.agent; echo mine > outside/login; echo real > ~/.agent/login")
    outside, login = machine.root / "outside", machine.home / ".agent/login"
    assert machine.step(f"ln -s {outside} ~/.agent", SANDBOX).status == 0
    script = "cd ~/.agent; cat login; echo renewed > login; cp login draft; mv draft login"
    assert machine.step(script, SANDBOX, writable=[login]).output == "real\n"
    assert (login.read_text(), (outside / "login").read_text()) == ("renewed\n", "mine\n")
    assert machine.step(f"cat ~/.agent/login {login} 2> /dev/null", SANDBOX).output == ""
