"""Vector code for this processor, written in LLVM's language."""
