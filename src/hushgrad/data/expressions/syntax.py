"""From an expression's text to its tree. The parser sees only listed words and signs, and little nesting."""

import re
from collections.abc import Collection

from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError

MAX_LENGTH = 10_000
MAX_BRACKETS = 12
MAX_DEPTH = 100
# The parser calls itself for each NOT or sign in a row.
_MAX_PREFIXES = 3
_SYNTAX = (
    "+ - * / % || = == <> != < <= > >= ( ) , "
    "AND OR NOT IN BETWEEN LIKE IS NULL TRUE FALSE CASE WHEN THEN ELSE END CAST AS"
)
_KEYWORDS = frozenset(_SYNTAX.split())
_OUTSIDE_THE_ROW = re.compile("SELECT|OVER|INTERVAL|CURRENT_(DATE|TIME|TIMESTAMP|USER)|LOCALTIME(STAMP)?")
_LITERAL = (TokenType.STRING, TokenType.NUMBER, TokenType.IDENTIFIER)


def tree_of(text: str, functions: Collection[str]) -> exp.Expression:
    """Each call of one of `functions` is an `Anonymous` node, whose name has an underscore before it.

    Raises:
        ValueError: It is not one expression, is too large, or uses something that is not allowed.
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
    dialect = Dialect()
    try:
        tokens = dialect.tokenize(text)
        _screen(tokens, functions)
        (tree,) = dialect.parser().parse_into(exp.Condition, tokens, text)
    except TokenError:
        raise ValueError("a quote is not closed, or a number is malformed") from None
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise ValueError("it is not a whole SQL expression" + f", near {near!r:.40}" * bool(near)) from None
    if not isinstance(tree, exp.Expression):
        raise ValueError("it is not a whole SQL expression")
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        raise ValueError(f"it is more than {MAX_DEPTH} operations deep")
    return tree


def _screen(tokens: list[Token], functions: Collection[str]) -> None:
    """Every other word becomes a column's name, so that SQL's hundreds of keywords mean nothing."""
    words = ["" if token.token_type in _LITERAL else token.text.upper() for token in tokens]
    keywords, depth = _KEYWORDS if "CASE" in words else _KEYWORDS - {"END"}, 0
    if not tokens:
        raise ValueError("it is empty")
    for at, (token, word) in enumerate(zip(tokens, words, strict=True)):
        following = tokens[at + 1].token_type if at + 1 < len(tokens) else None
        depth += (word in ("(", "CASE")) - (word == ")" or (word == "END" and word in keywords))
        if depth > MAX_BRACKETS:
            raise ValueError(f"it has brackets or cases more than {MAX_BRACKETS} deep")
        if at >= _MAX_PREFIXES and {*words[at - _MAX_PREFIXES : at + 1]} <= {"NOT", "-", "+"}:
            raise ValueError("it is nested too deeply")
        if token.comments:
            raise ValueError("it has a comment; put that after a # in the file, and write - -1 for --1")
        if word in keywords or (word == "DATE" and following == TokenType.STRING):
            continue
        if following == TokenType.L_PAREN:
            if word not in functions:
                listed = ", ".join(sorted(functions))
                raise ValueError(f"{token.text!r:.40} is not one of the functions, which are {listed}")
            token.token_type, token.text = TokenType.VAR, f"_{word}"
        elif token.token_type in _LITERAL or (at and words[at - 1] == "AS"):
            continue
        elif _OUTSIDE_THE_ROW.fullmatch(word) or not word.isidentifier():
            raise ValueError(f"{token.text!r:.40} is not allowed; a column's name may need double quotes")
        else:
            token.token_type = TokenType.IDENTIFIER
