"""Surya OCR 2 (Datalab), asked as the package surya-ocr 0.22.1 asks it. Worker processes import parts of this."""
