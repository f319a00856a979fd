"""An agent and its shell share a sandbox, but only the agent can read its login."""


def test_private_shell_works_as_usual_but_cannot_read_the_login(machine):
    machine.sh("mkdir -p scratch home/cache; echo one > home/token; echo two > home/cache/token")
    token, cache, scratch = machine.home / "token", machine.home / "cache", machine.root / "scratch"
    shell = scratch / "shell/bash"
    look = f"cat {token} ~/token {cache}/token; grep -hao KE.=thre. /proc/{{$agent,self}}/environ"
    step = machine.step(
        f"""
        export agent=$$
        {look}
        echo ---
        {shell} -c "{look}; echo made > new; sleep 60 >&- 2>&- & echo \\$! > pid" 2>&-
        {shell} -c 'cat new; kill $(cat pid) && echo stopped; exit 7' || echo $?
        """,
        {"isolation": "sandbox"},
        variables={"KEY": "three"},
        readable=[token],
        writable=[scratch, cache],
        private={"variables": ["KEY", "no name"], "files": [token, cache], "shell": shell},
    )
    assert step.output == "one\none\ntwo\nKEY=three\nKEY=three\n---\nmade\nstopped\n7\n"


def test_private_shell_hides_a_plain_key_and_can_unpack_another_users_files(machine):
    machine.sh("mkdir scratch; touch theirs; tar cf scratch/a.tar --owner=1234 theirs")
    scratch = machine.root / "scratch"
    shell, look = scratch / "shell/bash", "grep -shao KE.=thre. /proc/[0-9]*/environ | sort -u"
    # Otherwise a newer kernel would hide bubblewrap's own process, along with the host's sockets.
    limit = {"network": []} if machine.back_end == "bubblewrap" else {}
    step = machine.step(
        f'{look} || :; echo ---; {shell} -c "{look}; tar xf {scratch}/a.tar && git status -s"',
        {"isolation": "sandbox"} | limit,
        endpoints=[("localhost", 1234)],
        variables={"KEY": "three"},
        writable=[scratch],
        private={"variables": ["KEY"], "shell": shell},
    )
    assert step.output.endswith("KEY=three\n---\n?? theirs\n")
