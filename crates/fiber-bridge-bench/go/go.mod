module fiber-bridge-bench

go 1.19
