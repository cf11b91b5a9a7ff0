from tfcyto.ingest.tiling.settings import Tiling as Tiling
