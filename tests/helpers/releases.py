"""The questions that a release is asked about its own repository, and that later versions are asked again."""

import json
import os
import re
import subprocess

from projects import Project, tool

TRAIN = "python train.py"
# Each is run with --json, in this order.
QUESTIONS = {
    "baselines list": ["baselines", "list"],
    "baselines diff": ["baselines", "diff", "first-baselines", "HEAD"],
    "baselines history": ["baselines", "history"],
    "baselines verify": ["baselines", "verify", "--history"],
    "baselines prune": ["baselines", "prune"],
    "read": ["read", "logs/old-0.csv"],
    "diff": ["diff", "logs/old-0.csv", "logs/new-0.csv"],
    "diff of other losses": ["diff", "logs/old-0.csv", "logs/nightly.csv"],
    "compare": ["compare", TRAIN, f"{TRAIN} --foreach", "--only", "numerics", "--share-import"],
    "bisect": ["bisect", "first-baselines", "raised", TRAIN, "--only", "numerics", "--share-import"],
    "remeasure": ["remeasure", "v1"],
}
# The keys of these objects depend on the machine, so they are data and not fields.
MAPPINGS = {"libraries", "kernel_settings"}
VERDICTS = {"outcome", "verdict", "status", "standing", "change", "checked", "first_bad"}


class Repository(Project):
    """A user's repository, driven by the samestep that is installed in the folder `tools`."""

    def __init__(self, root, tools=None):
        super().__init__(root)
        self.env = {**os.environ, "PATH": os.pathsep.join([str(tools or tool("")), os.environ["PATH"]])}

    def start(self, *command, stderr=subprocess.STDOUT):
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.Popen(command, cwd=self.root, env=self.env, text=True, **pipes)

    def ask(self, question):
        """The exit code and the JSON."""
        process = self.start("samestep", *QUESTIONS[question], "--json", stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=1500)
        assert output, errors
        return process.returncode, json.loads(output)

    def round_otherwise(self):
        """Only the float64 runs of a baseline can show that this is harmless."""
        self.edit("long.py", "lr=0.01)", "lr=0.01, fused=True)")
        self.edit("long.py", ".square().mean().backward()", ".mul(3).square().mean().div(9).backward()")

    def break_training(self):
        if (self.root / "long.py").exists():  # Only a baseline's whole run can show this.
            self.edit("long.py", "DECAY_FROM = 20", "DECAY_FROM = 25")
        self.edit("train.py", "LR = 0.05", "LR = 0.06")
        self.edit("logs/nightly.csv", "\n5,", "\n5,1")

    def flags(self, *command):
        """The flags of this command and of each one below it."""
        text = self.call("samestep", *command, "--help")
        found = {
            " ".join(["samestep", *command]): sorted(set(re.findall(r"(?m)(?:^  |, )(--?\w[\w-]*)", text)))
        }
        # `step` is how the rules call the package, and is not for users.
        for name in sorted(set(re.findall(r"(?m)^    ([a-z]+)\b", text)) - {"step"}):
            found |= self.flags(*command, name)
        return found

    def schema_fields(self):
        schema = json.loads(self.call("samestep", "schema"))

        def below(node, path):
            node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
            inner = [node.get("items"), node.get("additionalProperties"), *node.get("anyOf", [])]
            for each in inner:
                if isinstance(each, dict):
                    yield from below(each, path)
            for name, each in node.get("properties", {}).items():
                yield f"{path}.{name}"
                yield from below(each, f"{path}.{name}")

        return grouped(below(schema, ""))


def leaves(value, path=""):
    """Each value in a JSON document, with its path. A list's entry is known by its name if it has one."""
    yield path, value
    if isinstance(value, dict) and path.rpartition(".")[2] not in MAPPINGS:
        for name, each in value.items():
            yield from leaves(each, f"{path}.{name}")
    elif isinstance(value, list):
        for each in value:
            names = [each.get(key) for key in ("suite", "run", "name")] if isinstance(each, dict) else []
            yield from leaves(each, f"{path}[{'/'.join(filter(None, names))}]")


def grouped(paths):
    """The paths in a form that is short to store: each object's path, and the names of its fields."""
    objects = {}
    for path in sorted(set(paths)):
        parent, _, name = path.rpartition(".")
        objects.setdefault(f"${parent}", []).append(name)
    return {parent: " ".join(names) for parent, names in objects.items()}


def fields(document):
    return grouped(re.sub(r"\[.*?\]", "", path) for path, _ in leaves(document) if path)


def answer(code, document):
    verdicts = {}
    for path, value in leaves(document):
        if path.rpartition(".")[2] in VERDICTS:
            verdicts.setdefault(path, []).append(value)
    joined = {path: " ".join(map(str, values)) for path, values in verdicts.items()}
    return {"exit_code": code, "verdicts": joined, "fields": fields(document)}


def config_keys(checkout):
    """The keys and `--config` options in the manual. A test of the docs holds that page to the code."""
    sections = re.split(r"(?m)^## ", (checkout / "docs/config.md").read_text())
    found = {"config_keys": set(), "config_options": set()}
    for section in sections:
        if section.startswith("Claims file"):
            continue
        kind = "config_options" if section.startswith("Command line") else "config_keys"
        found[kind] |= set(re.findall(r"(?m)^[|-] `(\w+)`", section))
    return {kind: sorted(names) for kind, names in found.items()}
