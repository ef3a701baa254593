import random
import re

import pytest
from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from hypothesis import given
from hypothesis import strategies as st

from penline_models.privacy.redaction import (
    PLACEHOLDER,
    align_excerpt_end,
    align_excerpt_start,
    find_credentials,
    redact_range,
    redact_text,
)
from tests.credentials import create_credentials, create_random_text, find_leaked_parts

PASSWORD = "-".join(["Zebra", "Quartz", "7731"])
HASH = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"
UUID = "550e8400-e29b-41d4-a716-446655440000"
RANDOM_VALUE = create_random_text(random.Random(1), 32)
CREDENTIALS = create_credentials()


@pytest.mark.parametrize(
    "marked_text",
    [
        f"the password is «{PASSWORD}».",
        f"The password is\n«{PASSWORD}», as before",
        f"# the password is\n# «{PASSWORD}»",
        f"**Password:** `«{PASSWORD}»`",
        f"The password for the staging server is «{PASSWORD}» until Friday.",
        f"I changed the password to «{PASSWORD}» today.",
        f"Log in with password «{PASSWORD}».",
        f"Use «{PASSWORD}» as the admin password.",
        f"The password is «{PASSWORD}». Type «{PASSWORD}» twice.",
        f"Password:\n\n```\n«{PASSWORD}»\n```",
        f"| User | Password |\n|---|---|\n| bob | «{PASSWORD}» |",
        f"My password's «{PASSWORD}»",
        "The password is «Zebra Quartz 7731».",
        f"| password | «{PASSWORD}» |",
        f"<password>«{PASSWORD}»</password>",
        f"mysql --password=«{PASSWORD}» main",
        f"curl -u admin:«{PASSWORD}» host.example",
        f"Server=db;Pwd=«{PASSWORD}»;Database=main",
        f"Das Passwort ist «{PASSWORD}».",
        f"密码是«{PASSWORD}»。",
        f"the key is «{PASSWORD}»",
        f"the deploy token is «{HASH}».",
        f"secret: «{HASH * 10}»",
        f"X-Api-Key: «{UUID}»",
        f"Authorization: Bearer «{HASH}»",
        f'{{"clientSecret": "«{HASH}»", "id": 1}}',
        f"export STRIPE_KEY_PROD=«{HASH}»",
        f"https://«{HASH}»@host.example/repository",
        f"https://host.example/a?id=1&sig=«{HASH}»#top",
        f"https://host.example/hooks/«{RANDOM_VALUE}»/send",
        f"VALUE=«{RANDOM_VALUE}»",
        "redis://:«p@ss/word»@host.example:6379/0",
        "My password is «swordfish».",
        "password: «hunter2»",
        "wifi password - «Tr0ub4dor&3!»",
        'password = "«open sesame»"',
        "DB_PASS=«sesame»",
        "The passphrase is «correct horse battery staple».",
        "The PIN is «4821».",
    ],
)
def test_credential_is_redacted(marked_text):
    text = re.sub("[«»]", "", marked_text)
    expected = re.sub("«.*?»", PLACEHOLDER, marked_text)
    assert redact_text(text) == expected
    assert redact_text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the password is required",
        "The password is stored as a hash, and the password is case sensitive.",
        "The password is too short. A password is at least 12 characters long.",
        "The password is hashed with SHA-256.",
        "The key is simplicity, and the secret is patience.",
        f"The password hash is {HASH}.",
        f"Fixed the token parser in commit {HASH}.",
        f"The primary key is {UUID}, and the cache key is {HASH}.",
        f"https://host.example/owner/repository/commit/{HASH}?page=2",
        f"integrity sha512-{RANDOM_VALUE}==",
        "01ARZ3NDEKTSV4RRFFQ69G5FAV",
        "AbstractSingletonProxyFactoryBean2 convertUtf8ToBase64String x86_64-unknown-linux-gnu",
        "_RNvCs15kBYyAo9fc_7mycrate7example",
        "    pass\n\nclass Disjoint2: ...",
        "See [pin ergonomics](https://host.example/2025h2).",
        "def log_in(password: str, token: Token):",
        "password = read_password(prompt)",
        "connect(password=password, key=cache_key_2)",
        'password = os.environ["DB_PASSWORD"]',
        "password: ${DB_PASSWORD}",
        "PASSWORD_MIN_LENGTH = 12",
        "postgres://user:<password>@localhost:5432/main",
        "https://host.example:8080/@anna",
        "npm_config_registry hf_hub_download sk-learn-compatible-api",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text


def test_random_credentials_are_redacted():
    credentials = create_credentials(count_per_shape=50, seed=1)
    text = "\n".join(credential.sentence for credential in credentials)
    assert find_leaked_parts(credentials, redact_text(text)) == []


def test_partly_typed_credential_is_redacted():
    for credential in CREDENTIALS:
        start = credential.sentence.index(credential.value)
        # Until it has about 20 characters, a value with no label or prefix can be an identifier.
        min_length = 20 if credential.value.endswith("==") else 8
        for cursor in range(start + min_length, start + len(credential.value)):
            text = credential.sentence[:cursor]
            redacted_text = redact_range(text, find_credentials(text, cursor), 0, cursor)
            assert find_leaked_parts([credential], redacted_text) == [], text


def test_incremental_detection_equals_full_detection():
    sentences = [credential.sentence for credential in CREDENTIALS]
    for padding_length in range(0, 512, 16):
        text = "\n".join([" " * padding_length, *sentences, f"key: {HASH * 30}", *sentences, ""])
        assert find_credentials(text, len(text)) == find_credentials(text)


def test_aligned_excerpt_has_no_part_of_a_credential():
    for credential in CREDENTIALS[:10]:
        text = credential.sentence
        for cut in range(len(text)):
            head = redact_text(text[: align_excerpt_end(text, cut)])
            tail = redact_text(text[align_excerpt_start(text, cut) :])
            assert find_leaked_parts([credential], f"{head}\n{tail}", part_length=5) == [], cut


@pytest.mark.parametrize(
    "secret_type",
    [
        "GitHub Token",
        "Stripe Access Key",
        "SendGrid API Key",
        "Twilio API Key",
        "Mailchimp Access Key",
        "Square OAuth Secret",
    ],
)
@given(data=st.data())
def test_token_formats_of_detect_secrets_are_redacted(secret_type, data):
    plugin = get_mapping_from_secret_type_to_class()[secret_type]
    pattern = data.draw(st.sampled_from(list(plugin.denylist)))
    token = data.draw(st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="ascii")))
    assert PLACEHOLDER in redact_text(f"We use {token} today.")


@given(st.lists(st.sampled_from([*"\n :=\"'@/İ█-", "password", " is ", "key", "://", PASSWORD])))
def test_credentials_are_disjoint_and_within_the_text(parts):
    text = "".join(parts)
    offsets = [offset for item in find_credentials(text, len(text)) for offset in item]
    assert offsets == sorted(set(offsets))
    assert all(0 <= offset <= len(text) for offset in offsets)
