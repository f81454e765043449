"""Edits that are meant to keep the bits. A plain run decides whether one did."""

import ast
import random

from sites import Editor, Replacement

_AS_FUNCTIONS = {
    "mean", "sum", "exp", "sqrt", "square", "flatten", "transpose", "clamp", "std", "cumsum", "argmax", "pow",
    "clone", "unsqueeze", "logsumexp", "cos", "sin",
}  # fmt: skip
_MIRRORED: dict[type, type] = {
    ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE, ast.Eq: ast.Eq, ast.NotEq: ast.NotEq,
}  # fmt: skip
_DEAD_CODE = ["unused = torch.zeros(3).sum()", "unused = [0] * 4", "if False:\n    torch.manual_seed(5)"]


def temporary(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Return) and node.value:
        first = ast.Assign([ast.Name("temporary", ast.Store())], node.value)
        node.value = ast.Name("temporary", ast.Load())
        return [first, node]
    return None


def commuted_operands(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
        return ast.BinOp(node.right, node.op, node.left)
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _MIRRORED:
        return ast.Compare(node.comparators[0], [_MIRRORED[type(node.ops[0])]()], [node.left])
    return None


def renamed_variable(node: ast.AST, rng: random.Random) -> Replacement:
    if not isinstance(node, ast.FunctionDef):
        return None
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    arguments = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    if not (local := sorted({each.id for each in names if isinstance(each.ctx, ast.Store)} - arguments)):
        return None
    chosen = rng.choice(local)
    for each in names:
        if each.id == chosen:
            each.id = f"the_{chosen}"
    return node


def equivalent_call(node: ast.AST, rng: random.Random) -> Replacement:
    def of_torch(name: str) -> ast.expr:
        return ast.Attribute(ast.Name("torch", ast.Load()), name, ast.Load())

    match node:
        case ast.BinOp(op=ast.MatMult()):
            return ast.Call(of_torch("matmul"), [node.left, node.right], [])
        case ast.Call(func=ast.Attribute(attr="item", value=value), args=[]):
            return ast.Call(ast.Name("float", ast.Load()), [value], [])
        case ast.Call(func=ast.Attribute(attr="view", value=value)):
            return ast.Call(ast.Attribute(value, "reshape", ast.Load()), node.args, node.keywords)
        case ast.Call(func=ast.Attribute(attr="backward", value=value), args=[]):
            return ast.Call(ast.Attribute(of_torch("autograd"), "backward", ast.Load()), [value], [])
        case ast.Call(func=ast.Attribute(attr="eval", value=value), args=[]):
            return ast.Call(ast.Attribute(value, "train", ast.Load()), [ast.Constant(False)], [])
        case ast.Call(func=ast.Attribute(attr="zero_grad"), args=[], keywords=[]):
            return ast.Call(node.func, [], [ast.keyword("set_to_none", ast.Constant(False))])
        case ast.Call(func=ast.Attribute(attr=name, value=value)) if name in _AS_FUNCTIONS:
            return ast.Call(of_torch(name), [value, *node.args], node.keywords)
    return None


def swapped_branches(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.If | ast.IfExp) and node.orelse:
        return type(node)(ast.UnaryOp(ast.Not(), node.test), node.orelse, node.body)
    return None


def dead_code(node: ast.AST, rng: random.Random) -> Replacement:
    if isinstance(node, ast.Assign | ast.Expr):
        return [*ast.parse(rng.choice(_DEAD_CODE)).body, node]
    return None


REWRITES: dict[str, Editor] = {
    editor.__name__: editor
    for editor in (
        temporary, commuted_operands, renamed_variable, equivalent_call, swapped_branches, dead_code,
    )
}  # fmt: skip
