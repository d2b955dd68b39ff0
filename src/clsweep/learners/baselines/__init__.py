"""What the KIERA paper compares against, and a control that learns nothing."""
