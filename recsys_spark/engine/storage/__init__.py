"""Files and folders on any file system.

`location.Location` is what other packages use. It works through the small interface in
`file_system`, which `local` implements in plain Python and `hadoop` through the JVM.
`parquet` writes tables, and `local_tables` reads local ones without a JVM.
"""
