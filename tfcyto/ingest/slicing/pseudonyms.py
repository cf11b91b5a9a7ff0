"""The pseudonyms that stand for patients, and the key that says who they are."""

import hmac
import json
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import filelock
import pandas as pd
import platformdirs

from tfcyto.data.patient_ids import patient_keys, same_patients
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.iterables import grouped
from tfcyto.output_folder import read_record
from tfcyto.progress import note, warn
from tfcyto.spelling import text_key
from tfcyto.tables import read_table
from tfcyto.wording import count, some_of

KEY_COLUMNS = ["pseudonym", "site", "id", "series", "source"]


class Pseudonyms:
    """A keyed hash, since anyone could undo a plain one by trying every hospital number.

    The secret belongs to the user's account, and the rows of an existing key file overrule it. The hash is of the
    id as it was first spelt. A file beside the secret leads other spellings to it, and holds only hashes.
    """

    def __init__(self, key: Path, exact: bool = False) -> None:
        secret_file = _secret_file()
        self.key, self._exact, self._secret = key, exact, _read_secret(secret_file)
        self._memory_file = secret_file.with_name(f"{secret_file.name}-spellings.json")
        self._memory, self._learned = self._read_memory(), dict[str, str]()
        self._keyed: dict[str, dict[str, str]] = defaultdict(dict)  # by site, then by id
        for row in self._read_key().itertuples():
            self._keyed[text_key(row.site)][text_key(row.id)] = row.pseudonym

    def digest(self, *words: str) -> str:
        return hmac.digest(self._secret, "\n".join(words).encode(errors="surrogateescape"), "sha256").hex()

    def of(self, sites: Iterable[str], ids: Iterable[str]) -> list[str]:
        people = [(text_key(site), text_key(each)) for site, each in zip(sites, ids, strict=True)]
        at_site = grouped(people, lambda person: person[0])
        given = {site: self._at(site, {each for _, each in there}) for site, there in at_site.items()}
        return [given[site][each] for site, each in people]

    def record(self, rows: Iterable[Sequence[str]]) -> None:
        """Add rows of KEY_COLUMNS to the key file, which only its owner can read."""
        table = pd.concat([self._read_key(), pd.DataFrame(rows, columns=KEY_COLUMNS)])
        _write_private(self.key, table.fillna("").drop_duplicates().to_csv(index=False, lineterminator="\n"))
        if self._learned.items() <= self._memory.items():
            return
        try:
            with filelock.FileLock(f"{self._memory_file}.lock"):
                _write_private(self._memory_file, json.dumps(self._read_memory() | self._learned))
        except OSError as error:
            warn(
                f"{self._memory_file} cannot be written ({error.strerror}). Give every run the same --key, so that "
                "a patient keeps one pseudonym even if their id gains or loses zeros."
            )

    def _at(self, site: str, ids: set[str]) -> dict[str, str]:
        keyed, given, met_before = self._keyed[site], {}, []
        alike = {each: group for group in same_patients([*ids, *keyed]) for each in group}
        for each in sorted(ids):
            spellings = [each] if self._exact else alike.get(each, [each])
            self._check_key(keyed, each, alike.get(each, [each]))
            pseudonym = next((keyed[one] for one in spellings if one in keyed), None)
            given[each] = pseudonym or self._remembered(site, spellings) or self._hash(site, spellings[0])
            is_own = given[each] in {self._hash(site, one) for one in spellings}
            if not (pseudonym or is_own) or (pseudonym and not ids & keyed.keys() & set(spellings)):
                met_before.append(each)
            # A pseudonym from another account's key stays with that key.
            if is_own:
                self._learn(site, each, given[each])
        if met_before:
            note(
                f"{count(len(met_before), 'patient')} had an id with other zeros or punctuation in an earlier run, "
                f"and will keep that pseudonym: {some_of(met_before)}. If they are different people, convert them "
                "again with their own --site, or with --exact-ids and a new --key."
            )
        return given

    def _check_key(self, keyed: Mapping[str, str], patient: str, spellings: list[str]) -> None:
        listed = [one for one in spellings if one in keyed]
        pseudonyms = [keyed[one] for one in listed]
        names = " and ".join(map(repr, listed))
        if not self._exact and len(set(pseudonyms)) > 1:
            raise UserError(
                f"{self.key} gives different pseudonyms to {names}, which differ only in zeros or punctuation. If "
                "they are one person, give them one pseudonym in that file and in the manifests made with it. "
                "If they are different people, add --exact-ids."
            )
        if self._exact and pseudonyms.count(keyed.get(patient, "")) > 1:
            raise UserError(
                f"{self.key} gives one pseudonym to {names}, but --exact-ids says that they are different people. "
                "Give --key a new name."
            )

    def _hash(self, site: str, patient: str) -> str:
        return "p" + self.digest(site, patient)[:12]

    def _token(self, kind: str, site: str, text: str) -> str:
        return self.digest(kind, site, text)[:20]

    def _remembered(self, site: str, spellings: list[str]) -> str | None:
        if self._exact:
            return None
        asked = [("spelling", one) for one in spellings]
        for key, unbroken in map(patient_keys, spellings):
            asked += [("key", key), ("key", unbroken), ("unbroken", key)]
        found = (self._memory.get(self._token(kind, site, text)) for kind, text in asked)
        return next(filter(None, found), None)

    def _learn(self, site: str, patient: str, pseudonym: str) -> None:
        key, unbroken = patient_keys(patient)
        self._learned[self._token("spelling", site, patient)] = pseudonym
        for token in (self._token("key", site, key), self._token("unbroken", site, unbroken)):
            self._learned.setdefault(token, self._memory.get(token, pseudonym))

    def _read_memory(self) -> dict[str, str]:
        return read_record(self._memory_file, "Delete it, and give --key the key of your earlier runs.")

    def _read_key(self) -> pd.DataFrame:
        if not self.key.exists():
            return pd.DataFrame(columns=KEY_COLUMNS, dtype=str)
        table = read_table(self.key, KEY_COLUMNS)
        if not set(KEY_COLUMNS) <= set(table) or not table["pseudonym"].str.fullmatch(r"[\w-]+").all():
            raise UserError(
                f"{self.key} is not a key file that `tfcyto slices` wrote. Give --key a new name."
            )
        return table


def _write_private(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.touch(0o600)
        partial.write_text(text, encoding="utf-8", newline="\n")


def _secret_file() -> Path:
    usual = platformdirs.user_config_path("tfcyto") / "pseudonym-secret"
    path = Path(os.environ.get("TFCYTO_SECRET") or usual)
    if not path.is_dir():
        return path
    # Several accounts may share a folder, as in a container, and none can read another's secret.
    return path / (f"pseudonym-secret-{os.getuid()}" if hasattr(os, "getuid") else "pseudonym-secret")


def _read_secret(path: Path) -> bytes:
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):
                if not path.exists():
                    _write_private(path, secrets.token_hex(32))
        secret = path.read_bytes().strip()
    except OSError as error:
        raise UserError(
            f"The secret for pseudonyms cannot be kept in {path} ({error.strerror}). Set TFCYTO_SECRET to a "
            "file in a folder that you can write to, and use the same one for every run."
        ) from None
    if len(secret) < 16:
        raise UserError(
            f"{path} is too short to keep pseudonyms secret. Expected 16 or more random characters."
        )
    return secret
