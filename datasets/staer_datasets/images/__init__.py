"""Images: decoding their files, and converting their pixels to samples."""
