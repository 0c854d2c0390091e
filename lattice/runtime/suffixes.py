"""Refuses an output whose name promises a format that it would not have."""

from pathlib import Path

# Any other ending passes, since it may be part of a name, as in "beta0.44" or "run.v2".
FORMATS = {
    "NumPy": "npy npz",
    "text": "asc csv dat htm html log md tab tex tsv txt",
    "structured text": "cfg geojson ini json jsonl ndjson toml xml yaml yml",
    "pickle": "dill joblib p pck pickle pkl",
    "table": "arrow avro db duckdb feather ipc ods orc parq parquet pq sql sqlite sqlite3 xls xlsx",
    "array": "asdf bin bson cbor fits grb grib grib2 h5ad hdf4 msgpack raw root vti vtk xyz zarr",
    "Julia, MATLAB, R or Stata": "dta jld jld2 mat rda rdata rds sav",
    "network": "ckpt gguf keras onnx pb pt pth safetensors tfrecord",
    "graph": "col coo edgelist gml graphml mtx qubo uai",
    "compressed": "7z bz2 gz lz4 lzma rar tar tgz xz zip zst",
    "picture": "avi bmp eps gif jpeg jpg mov mp4 pdf png ps svg tif tiff webm webp",
    "program or document": "doc docx ipynb py sh",
}


def refuse_other_format(output: Path, written: str = "a netCDF file: end its name in .nc") -> None:
    for kind, suffixes in FORMATS.items():
        if output.suffix[1:].lower() in suffixes.split():
            raise ValueError(
                f"output {output} is named like a {kind} file ({output.suffix}), "
                f"but would be {written}"
            )
