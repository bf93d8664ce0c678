"""What a shared library asks of the system that loads it."""

import io

from elftools.elf.elffile import ELFFile


class Library:
    def __init__(self, content):
        self._elf = ELFFile(io.BytesIO(content))
        self.machine = self._elf["e_machine"]

    def dynamic(self, tag):
        """The values of a tag that holds text, such as "needed" or "runpath"."""
        entries = self._elf.get_section_by_name(".dynamic").iter_tags(f"DT_{tag.upper()}")
        return [getattr(entry, tag) for entry in entries]

    def newest_glibc(self):
        needs = self._elf.get_section_by_name(".gnu.version_r").iter_versions()
        names = [version.name for _, versions in needs for version in versions]
        return max(tuple(map(int, name.removeprefix("GLIBC_").split("."))) for name in names)

    def largest_page(self):
        return min(segment["p_align"] for segment in self._elf.iter_segments("PT_LOAD"))

    def exports(self):
        symbols = self._elf.get_section_by_name(".dynsym").iter_symbols()
        no_code = ("SHN_UNDEF", "SHN_ABS")  # the second is a version's name
        return {each.name for each in symbols if each.name and each["st_shndx"] not in no_code}
