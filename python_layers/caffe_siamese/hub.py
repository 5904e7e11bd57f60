"""Published models, downloaded from the Hugging Face Hub once and known by their content."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from caffe_siamese.errors import InputError


@dataclass(frozen=True)
class PublishedFile:
    repository: str
    name: str
    sha256: str
    revision: str = "main"

    def download(self, offline_advice: str) -> bytes:
        """From the Hub's cache on this machine, if it is there. `offline_advice` says what works with no network."""
        from huggingface_hub import hf_hub_download

        try:
            path = hf_hub_download(self.repository, self.name, revision=self.revision)
        except Exception as error:  # its versions use different HTTP libraries, and let their errors out
            cause = " ".join(str(error.__cause__ or error).split())[:200]
            raise InputError(
                f"cannot download {self.name} of {self.repository} from the Hugging Face Hub ({cause}); "
                f"{offline_advice}"
            ) from None
        return self.read(path)

    def read(self, path: str) -> bytes:
        """The content of a copy at `path`."""
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError(
                f"{path}: is damaged, or is not {self.name} of {self.repository}, whose SHA-256 is {self.sha256}"
            )
        return content
