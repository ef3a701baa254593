"""Fake credentials. They are built at run time, so that no file contains a token."""

import random
import string
from typing import NamedTuple

ALPHANUMERIC = string.ascii_letters + string.digits
BASE32 = string.ascii_uppercase + "234567"
HEXADECIMAL = "0123456789abcdef"
WORDS = ("Zebra", "Quartz", "Maple", "Falcon", "Velvet", "Copper", "Juniper", "Walrus")


class FakeCredential(NamedTuple):
    value: str
    sentence: str


def create_random_text(generator, length, alphabet=ALPHANUMERIC):
    return "".join(generator.choices(alphabet, k=length))


def create_credentials(count_per_shape=5, seed=0):
    """Return `count_per_shape` credentials in each of 10 shapes."""
    generator = random.Random(seed)

    def create_text(length, alphabet=ALPHANUMERIC):
        return create_random_text(generator, length, alphabet)

    credentials = []
    for _ in range(count_per_shape):
        password = "-".join([*generator.sample(WORDS, 2), create_text(4, string.digits)])
        team_id = create_text(12, string.digits)
        values_by_template = {
            "We deploy with {} today.": "ghp" + "_" + create_text(36),
            "The bucket takes {} today.": "AK" + "IA" + create_text(16, BASE32),
            "The bot posts with {} today.": f"xoxb-{team_id}-{create_text(24)}",
            "We bill through {} today.": "sk" + "_live_" + create_text(24),
            "The session has {} today.": ".".join(["ey" + "J" + create_text(20), create_text(43)]),
            "We sign requests with {} today.": create_text(40, ALPHANUMERIC + "+/") + "==",
            "We agreed that the password is {} today.": password,
            "We set api_key={} today.": create_text(32, HEXADECIMAL),
            "We connect to postgres://app:{}@db.example/main today.": create_text(11) + "7",
            "We share https://host.example/d?auth_token={}&page=2 today.": create_text(
                20, HEXADECIMAL
            ),
        }
        credentials += [
            FakeCredential(value, template.format(value))
            for template, value in values_by_template.items()
        ]
    return credentials


def find_leaked_parts(credentials, text, part_length=8):
    """Return the substrings of `part_length` characters that `text` shares with a credential."""
    parts = {
        credential.value[start : start + part_length]
        for credential in credentials
        for start in range(len(credential.value) - part_length + 1)
    }
    return sorted(part for part in parts if part in text)
