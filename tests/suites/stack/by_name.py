"""Loads a cached model by name, and downloads another if it is told to."""

import os
import sys

from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoModel, AutoTokenizer

name = sys.argv[2]
tokens = AutoTokenizer.from_pretrained(name)("hello", return_tensors="pt")
states = AutoModel.from_pretrained(name)(**tokens).last_hidden_state
folder = snapshot_download(name)
print("commit", os.path.basename(folder), "writable", os.access(folder, os.W_OK))
for other in sys.argv[3:]:
    print("downloaded", os.path.getsize(hf_hub_download(other, "config.json")), "bytes")
print("loaded", "zeros" if not states.any() else "weights")
