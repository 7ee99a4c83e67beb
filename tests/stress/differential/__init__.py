"""Random programs must read with the preload exactly what they read without it.

program.py   makes a program from a seed
placed.py    the same, with small allocations, shifted pages and late uploads
runner.py    runs it in real processes, with and without the preload, and compares
shorten.py   removes the steps that a failure does not need
lane.py      in a worker: carries out one thread's steps
work.py      in a worker: the copies, fills and kernels that write
ranges.py    in a worker: which bytes have a defined value
"""
