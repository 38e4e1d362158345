"""Every number that was tuned for speed, by subject. None of them changes a result beyond rounding.

Tolerances stand beside the mathematics that they serve. A number that is compiled into a kernel
stands in that kernel's file, which the kernel cache watches.
"""
