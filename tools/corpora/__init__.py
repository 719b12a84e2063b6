"""The data of the benchmarks and studies, each made on first use and then kept."""
