"""Tests that rewriting a file with the same data leaves its fingerprint unchanged."""

import datetime
import gzip

import openpyxl

from jupyter_opendatasci.workspace.files import fingerprint_file


def test_workbook_fingerprint_ignores_timestamp(tmp_path):
    def write_and_hash(value, year):
        book = openpyxl.Workbook()
        book.active["A1"], book.properties.created = value, datetime.datetime(year, 1, 1)
        book.save(tmp_path / "book")
        return fingerprint_file(tmp_path / "book")

    assert write_and_hash(1, 2020) == write_and_hash(1, 2021) != write_and_hash(2, 2021)


def test_gzip_fingerprint_ignores_timestamp(tmp_path):
    def write_and_hash(content):
        (tmp_path / "file").write_bytes(content)
        return fingerprint_file(tmp_path / "file")

    assert write_and_hash(gzip.compress(b"1", mtime=1)) == write_and_hash(gzip.compress(b"1", mtime=2))
    assert write_and_hash(gzip.compress(b"1", mtime=1)) != write_and_hash(gzip.compress(b"2", mtime=1))
    assert "" != write_and_hash(b"PK\x03\x04 torn") != write_and_hash(b"PK\x03\x04 worn")
