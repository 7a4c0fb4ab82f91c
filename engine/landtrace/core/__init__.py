"""What every job needs: threads, progress, safe outputs, resuming and process set-up."""
