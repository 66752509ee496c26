"""Iterable datasets: read a batch at a time in each worker, and taken up again where a saved run stood.

A stream that has a `state_dict` continues from that. Any other is replayed without decoding, and must then
give the very samples that it gave before.
"""
