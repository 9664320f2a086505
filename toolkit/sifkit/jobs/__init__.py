"""Batch jobs, and the commands that `sifkit expose` writes.

A job passes through request.py (what the user asks for), plan.py (fit it to the site) and
script.py (write the script and submit it). Each scheduler has one file in schedulers/.
"""
