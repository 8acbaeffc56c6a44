"""Streams for --kernel."""

from benchmarks import stream_kernels as libraries
from rnn_harness import stream_kernel

correct = stream_kernel(libraries.Library())
for_audio = stream_kernel(libraries.ForAudio())
never_saves = stream_kernel(libraries.NeverSaves())
