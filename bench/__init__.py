"""Speed, memory and solution quality beside other libraries. See docs/performance.md."""
