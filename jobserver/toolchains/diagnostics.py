"""Tells from a compiler's stderr whether it failed for want of memory."""

import re

# Left for `re` to compile on first use: most builds never get here.
_OUT_OF_MEMORY = (
    r"virtual memory exhausted"  # gcc
    r"|\S+: out of memory allocating"
    r"|LLVM ERROR: out of memory"
    r"|.*[Cc]atastrophic error: out of memory$"  # cudafe++ and cicc
    r"|\S+ fatal +: Memory allocation failure"  # ptxas
    r"|(?:memory allocation of )+\d"  # rustc, whose threads may write at once
    r"|(?:terminate called|libc\+\+abi).*std::bad_alloc"
    r"|.*: (?:Cannot allocate memory|[Mm]emory exhausted)$"  # linkers
)
# A diagnostic about the user's code, or the code that it quotes, may say anything.
_ABOUT_THE_SOURCE = r"^\s|:\d+:\d+:|\(\d+\): (?:error|warning)"


def failed_to_allocate(errors: str) -> bool:
    return any(
        re.match(_OUT_OF_MEMORY, line) and not re.search(_ABOUT_THE_SOURCE, line)
        for line in errors.splitlines()
    )
