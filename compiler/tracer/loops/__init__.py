"""Loops as native code. Whatever is special leaves that code first, and CPython goes on."""
