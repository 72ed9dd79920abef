"""An HDF5 file may hold its own data, and no pointer to another file's."""

import h5py

from tfp_robust.adapters.guard import Refused


def check(file: h5py.File) -> None:
    """Refuse links, external storage and virtual data sets at any depth, without following any of them."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise Refused(f"the link {name!r}, which may open another file")
        item = file[name]
        if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual):
            raise Refused(f"the data set {name!r}, which is stored in another file")
