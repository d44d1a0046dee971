from ._partitions import DatasetStats, Partition, PartitionedData
from ._training_loop import train_out_of_core

__all__ = ["DatasetStats", "Partition", "PartitionedData", "train_out_of_core"]
