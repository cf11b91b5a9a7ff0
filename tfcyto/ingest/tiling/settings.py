from tfcyto.ingest.tiling.scale import Tiling as Tiling
