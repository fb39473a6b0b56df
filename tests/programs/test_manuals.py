"""Each program's parser, help, manual page, completions and docs agree with its table."""

import json
import os
import pty
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from conftest import BUILD, PATIENCE, Shell

Entry = dict[str, Any]
DOCS = Path(__file__).resolve().parents[2] / "docs"
STANDARD_OPTIONS = {"--help", "--version"}

# zsh completes only at a terminal. This makes Tab write the matches to a file, and exit.
ZSH_SETUP = """
autoload compinit && compinit -u
compdef 'source {script}' {program}
compadd() {{
    local -a matches
    [[ ${{@[1,(i)(-|--)]}} == *-[OAD]\\ * ]] || builtin compadd -O matches "$@"
    print -rl -- $matches >>matches
    builtin compadd "$@"
}}
complete_and_exit() {{ zle complete-word; exit }}
zle -N complete_and_exit
bindkey '^I' complete_and_exit
"""


def output_of(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True, timeout=PATIENCE)


def squeezed(text: str) -> str:
    return " ".join(text.split())


def word_of(option: Entry) -> str:
    return option["name"].split()[0]


def shown_options(command: Entry) -> list[Entry]:
    return [each for each in command["options"] if each["help"] and each["name"].startswith("--")]


@pytest.fixture(params=["cushare", "cushare-probe", "cushare-bridge"])
def program(request: pytest.FixtureRequest) -> str:
    if not (BUILD / "bin" / request.param).exists():
        pytest.skip(f"needs {request.param}")
    return request.param


@pytest.fixture
def commands(program: str) -> list[Entry]:
    return json.loads(output_of(BUILD / "tests" / f"print_table_{program}"))


def check_describes(text: str, command: Entry, indent: int) -> None:
    """The text must list the command's options, at this indent, with their help, and no others."""
    listed = set(re.findall(rf"^ {{{indent}}}(?:-h, )?(--[a-z-]+)", text, re.MULTILINE))
    assert listed - STANDARD_OPTIONS == {word_of(option) for option in shown_options(command)}
    for option in command["options"]:
        if option["help"]:
            default = f" (default: {option['default']})" if option["default"] else ""
            *others, last = option["choices"].split() or [""]
            rest = option["help"] + default
            entries = [
                f"{option['name']} {rest}",
                f"{option['name']} {', '.join(others)} or {last}: {rest}",
            ]
            assert any(entry in squeezed(text) for entry in entries), option


def test_the_help_agrees_with_the_table(sh: Shell, program: str, commands: list[Entry]) -> None:
    overview = sh(f"{program} --help").decode()
    for command in commands:
        text = sh(f"{command['name']} --help").decode()
        assert max(map(len, (overview + text).splitlines())) < 80
        assert command["description"] in squeezed(text)
        check_describes(text, command, indent=2)
        if command["name"] != program:
            assert f"{command['name'].split()[1]} {command['summary']}" in squeezed(overview)


def test_the_parser_takes_each_option_choice_and_default(sh: Shell, commands: list[Entry]) -> None:
    """The --help at the end keeps the command from running, but hides no mistake before it."""
    for command in commands:
        for option in shown_options(command):
            start = f"{command['name']} {word_of(option)}"
            if " " in option["name"]:
                assert f"needs a value; write {option['name']}" in sh(start, 2)
            else:
                assert "takes no value" in sh(f"{start}=1", 2)
            for value in f"{option['choices']} {option['default']}".split():
                sh(f"{start} {value} --help")


def test_the_manual_page_agrees_with_the_table(program: str, commands: list[Entry]) -> None:
    formatted = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", "-rIN=7n"],
        input=(BUILD / "manuals" / f"{program}.man").read_text(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert formatted.stderr == ""
    parts = re.split(r"^(?:   )?(\S.*)\n", formatted.stdout, flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    for command in commands:
        text = sections.get(command["name"], sections["OPTIONS"])
        assert f"{command['name']} [OPTION]..." in sections["SYNOPSIS"]
        assert command["description"] in squeezed(formatted.stdout)
        assert all(option["details"] in squeezed(text) for option in command["options"])
        check_describes(text, command, indent=7)


def test_the_docs_name_each_option(program: str, commands: list[Entry]) -> None:
    page = (DOCS / ("network.md" if program == "cushare-bridge" else "tools.md")).read_text()
    for command in commands:
        if command["name"] != "cushare bench":
            assert [each for each in shown_options(command) if word_of(each) not in page] == []


def bash_offers(script: Path, line: str) -> set[str]:
    words = line.replace("=", " = ").split(" ")
    steps = f"""
        source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _{words[0].replace("-", "_")}; echo "${{COMPREPLY[@]}}"
    """
    return set(output_of("bash", "-c", steps, script, *words).split())


def fish_offers(script: Path, line: str) -> set[str]:
    steps = "source $argv[1]; complete --do-complete=$argv[2]"
    lines = output_of("fish", "--no-config", "-c", steps, script, line).splitlines()
    return {each.split("\t")[0].split("=")[-1] for each in lines}


def zsh_offers(script: Path, line: str) -> set[str]:
    Path(".zshrc").write_text(ZSH_SETUP.format(script=script, program=line.split()[0]))
    Path("matches").write_text("")
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{line}\t".encode())
        subprocess.run(
            ["zsh", "--no-global-rcs", "-i"],
            env=os.environ | {"ZDOTDIR": os.getcwd(), "TERM": "xterm"},
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
            timeout=PATIENCE,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    return set(Path("matches").read_text().split())


SHELLS: dict[str, Callable[[Path, str], set[str]]] = {
    "bash": bash_offers,
    "zsh": zsh_offers,
    "fish": fish_offers,
}


@pytest.mark.usefixtures("sh")
@pytest.mark.parametrize("shell", SHELLS)
def test_completions_agree_with_the_table(program: str, commands: list[Entry], shell: str) -> None:
    def offers(line: str) -> set[str]:
        return SHELLS[shell](BUILD / "manuals" / f"{program}.{shell}", line)

    Path("sample").touch()
    if len(commands) > 1:
        words = {command["name"].split()[1] for command in commands}
        assert offers(f"{program} ") - STANDARD_OPTIONS == words
    for command in commands:
        start, options = command["name"], shown_options(command)
        assert offers(f"{start} --") == {word_of(each) for each in options} | STANDARD_OPTIONS
        for option in options:
            if option["choices"]:
                assert offers(f"{start} {word_of(option)} ") == set(option["choices"].split())
                assert offers(f"{start} {word_of(option)}=") == set(option["choices"].split())
            # bash itself offers files wherever the completion offers nothing.
            if option["is_file"] and shell != "bash":
                assert "sample" in offers(f"{start} {word_of(option)} sam")
        if command["options"][0]["is_file"] and shell != "bash":
            assert "sample" in offers(f"{start} sam")


def test_the_bash_completion_passes_shellcheck(program: str) -> None:
    output_of("shellcheck", "--shell=bash", BUILD / "manuals" / f"{program}.bash")
