"""Speed, as ratios measured side by side, and the tools that publish the reproduction."""
