"""The formats that `--to` names. Each is one module, with `export(request) -> Export`.

It may also set `SUFFIX`, which its file needs; `EXTRA`, to install; and `OPTIONS`, the flags of its
own that it takes. Without that last, it takes those of a step.
"""
