"""Edits that are likely to change what a program computes."""

import ast
import copy
import random

from sites import Editor, Replacement

_OPERATORS: dict[type, list[type]] = {
    ast.Add: [ast.Sub], ast.Sub: [ast.Add], ast.Mult: [ast.Div, ast.Add], ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Mod], ast.Mod: [ast.FloorDiv], ast.Pow: [ast.Mult], ast.And: [ast.Or],
    ast.Or: [ast.And],
}  # fmt: skip
_COMPARISONS: dict[type, list[type]] = {
    ast.Lt: [ast.LtE, ast.Gt], ast.LtE: [ast.Lt], ast.Gt: [ast.GtE, ast.Lt], ast.GtE: [ast.Gt],
    ast.Eq: [ast.NotEq, ast.GtE], ast.NotEq: [ast.Eq], ast.Is: [ast.IsNot], ast.IsNot: [ast.Is],
}  # fmt: skip
_CONFUSED = [
    ("mean", "sum"), ("min", "max"), ("sin", "cos"), ("train", "eval"), ("zeros", "ones"),
    ("zeros_like", "ones_like"), ("zeros_", "ones_"), ("sqrt", "rsqrt"), ("add_", "sub_"), ("mul_", "div_"),
    ("softmax", "log_softmax"), ("GELU", "SiLU"), ("ReLU", "LeakyReLU"), ("Adam", "AdamW"), ("std", "var"),
    ("rand", "randn"), ("tril", "triu"), ("floor", "ceil"), ("addcdiv_", "addcmul_"),
]  # fmt: skip
_OTHER_NAME = dict(_CONFUSED) | {second: first for first, second in _CONFUSED}


def constant(node: ast.AST, rng: random.Random) -> Replacement:
    match node:
        case ast.Constant(value=bool(value)):
            return ast.Constant(not value)
        case ast.Constant(value=int(value)):
            return ast.Constant(rng.choice([each for each in (value * 2, value // 2, 1) if each != value]))
        case ast.Constant(value=float(value)) if 0.8 < value < 1:  # A decay, which must stay below 1.
            return ast.Constant(round(1 - (1 - value) * rng.choice([0.1, 0.5, 1.1, 2]), 12))
        case ast.Constant(value=float(value)):
            return ast.Constant(float(f"{value * rng.choice([0.1, 0.5, 0.9, 1.01, 2, 10]) or 0.01:.6g}"))
    return None


def off_by_one(node: ast.AST, rng: random.Random) -> Replacement:
    def shifted(value: ast.expr) -> ast.expr:
        return ast.BinOp(value, rng.choice([ast.Add, ast.Sub])(), ast.Constant(1))

    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return ast.Constant(value + (rng.choice([-1, 1]) if value else 1))
        case ast.Call(func=ast.Name(id="len")):
            return shifted(node)
        case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
            is_count = name in ("i", "t", "it") or name.endswith(("epoch", "steps", "iters", "_num", "step"))
            return shifted(node) if is_count else None
    return None


def operator(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return node.operand
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.BoolOp) and type(node.op) in _OPERATORS:
        node.op = rng.choice(_OPERATORS[type(node.op)])()
        return node
    return None


def comparison(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.Compare) and type(node.ops[0]) in _COMPARISONS:
        node.ops[0] = rng.choice(_COMPARISONS[type(node.ops[0])])()
        return node
    return None


def negated_condition(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        node.test = ast.UnaryOp(ast.Not(), node.test)
        return node
    return None


def dropped_statement(node: ast.AST, rng: random.Random) -> Replacement:
    match node:
        case ast.Expr() | ast.AugAssign() | ast.Break() | ast.Continue():
            return ast.Pass()
        case ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
            return ast.Pass()
        case ast.Assign(targets=[ast.Name(id=name)], value=value):  # Dropping a first binding only crashes.
            is_update = any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(value))
            return ast.Pass() if is_update else None
    return None


def dropped_term(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.BinOp):
        return rng.choice([node.left, node.right])
    if isinstance(node, ast.Call) and node.keywords:
        node.keywords.remove(rng.choice(node.keywords))
        return node
    return None


def swapped_arguments(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub | ast.Div | ast.Pow):
        return ast.BinOp(node.right, node.op, node.left)
    if isinstance(node, ast.Call) and len(node.keywords) > 1:
        first, second = rng.sample(node.keywords, 2)
        first.value, second.value = second.value, first.value
        return node
    if isinstance(node, ast.Call) and len(node.args) > 1:
        index = rng.randrange(len(node.args) - 1)
        node.args[index : index + 2] = node.args[index + 1], node.args[index]
        return node
    return None


def other_function(node: ast.AST, rng: random.Random) -> Replacement:
    if not isinstance(node, ast.Call):
        return None
    field = "attr" if isinstance(node.func, ast.Attribute) else "id"
    if (name := getattr(node.func, field, None)) not in _OTHER_NAME:
        return None
    node.func = copy.copy(node.func)
    setattr(node.func, field, _OTHER_NAME[name])
    return node


MUTATIONS: dict[str, Editor] = {
    editor.__name__: editor
    for editor in (
        constant, off_by_one, operator, comparison, negated_condition, dropped_statement, dropped_term,
        swapped_arguments, other_function,
    )
}  # fmt: skip
