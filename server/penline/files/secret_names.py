"""Recognizes a file that holds secrets from its path."""

import re
import unicodedata
from pathlib import Path

_DATA_SUFFIXES = r"json|ya?ml|toml|ini|cfg|conf|xml|txt|csv|properties|db"
_BACKUP_SUFFIX = r"(~|\.(bak|old|orig|backup|swp))?"
_CONVENTIONAL_NAME = re.compile(
    rf"""
    ( \.env.* | .+\.env(\.(?!(md|rst|tex|py|[jt]s)$).+)? | \.dev\.vars | \.flaskenv
    | id_(rsa|dsa|ecdsa|ed25519).* | ssh_host_.+_key
    | .+\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|pgp|age|ovpn|keytab|secrets?|1pif|1pux)
    | .+\.(tfvars|tfstate)(\..+)?
    | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|authinfo|git-credentials|s3cfg|my\.cnf|boto)
    | \.vault[-_](token|pass.*) | kubeconfig | auth\.json | wp-config\.php
    | (.*[._-])?(secrets?|credentials?|passwords?|api[_-]?keys?)(\.\w+)?\.({_DATA_SUFFIXES})
    | \.?(secrets?|credentials?|passwords?|token) | \.?(access[_-]|api[_-])?token\.(json|txt)
    | (client[_-]secret|service[_-]?account).*\.json
    ){_BACKUP_SUFFIX}
    """,
    re.VERBOSE,
)
_SECRET_PATH = re.compile(
    r"/\.(ssh|gnupg|aws|azure|kube|password-store|secrets)/|/\.docker/config\.json$"
    r"|/\.config/(gcloud/|gh/hosts\.yml$)|^/run/secrets/|^/dev/shm/(go)?pass[.-]"
)

# The remaining patterns match a name that a person chose, as lower-case words without accents.
_NOTE_NAME = re.compile(
    rf"""(?P<stem>.+?)
    ( \.(?P<markup>md|markdown|org|rst|adoc|tex|typ|wiki|norg) | \.({_DATA_SUFFIXES}|text|tsv|rtf)
    | (?P<other_suffix>\.[a-z][a-z\d]*) )??{_BACKUP_SUFFIX}""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(r"2(?i:fa)|[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_SECRET_NOUN = r"""
    (my)?pass\ ?(word|phrase|code) | passwd | passwort | contrasena | senha | mot\ de\ passe
    | wachtwoord | haslo | пароль | 密码 | パスワード
    | (api|access|secret|private|ssh|gpg|pgp|licen[cs]e|product|encryption|signing|recovery|master
       |wallet|aws|openai|deploy|activation)\ ?key
    | (recovery|backup|2fa|mfa|otp|totp|two\ factor|scratch|pin|emergency)\ ?code
    | (api|access|auth|bearer|refresh|github|gitlab)\ ?token | (client|totp|2fa)\ ?secret
    | (seed|recovery|mnemonic|secret)\ ?(phrase|word) | wallet\ (seed|mnemonic)
    | login\ (detail|info|credential)
"""
_SECRET_COLLECTION = r"""
    passworter | passwoerter | kennworter | zugangsdaten | mots\ de\ passe | wachtwoorden | hasla
    | пароли | pwds | (bitwarden|lastpass|keepass(xc)?|dashlane|password|nordpass)\ (export|vault)
    | password\ emergency\ kit
"""
_QUALIFIERS = r"""
    my|our|all|personal|private|work|home|important|saved|old|new|copy|of|final|latest|backup|list
    |export|exported|dump|and|v|prod|production|staging|dev
"""
# A plural names the contents wherever it is. A singular does so only at the end of the name,
# because it otherwise modifies the next word, as in `password-policy`.
_SECRET_CONTENTS = re.compile(
    rf"""\b( ({_SECRET_NOUN})s | {_SECRET_COLLECTION}
           | ({_SECRET_NOUN})((\ ({_QUALIFIERS}))*$|\ for\b) )\b""",
    re.VERBOSE,
)
# These nouns are also the titles of ordinary documents.
_AMBIGUOUS_CONTENTS = re.compile(
    rf"""(?P<owner>(({_QUALIFIERS})\ )*)(secrets|credentials|creds|logins|keys|pins)
    (\ ({_QUALIFIERS}))*""",
    re.VERBOSE,
)
_ACCOUNT_DATA = re.compile(r"\b(credentials|creds|logins)\b")
_TOPIC_WORD = re.compile(
    r"""\b( how|why|what|when|about|are|is|not|without|vs|versus|beyond|on|with|your|should
    | polic(y|ies)|guide(line)?s?|tutorials?|faq|howto|tips|practices|overview|intro(duction)?
    | history|future|essay|article|talk|spec|design|rfc|adr|docs?|documentation|reference
    | requirements?|rules?|schema|tests?|template|security|strength|strong|weak|good|bad|better
    | forgot(ten)?|lost|explained|understanding|considered|problems?|management|rotation
    | us(e|ing)|(re)?set(ting)?|get(ting)?|add(ing)?|hash(ing|es)?|protect(ing)?|find(ing)?
    | (manag|rotat|stor|creat|generat|chang|updat|choos|secur|revok|validat|configur|handl|shar
       |delet|remov|requir)(e|ing)
    )\b""",
    re.VERBOSE,
)


def is_secret_path(path: Path) -> bool:
    return bool(
        _CONVENTIONAL_NAME.fullmatch(path.name.lower())
        or _SECRET_PATH.search(path.as_posix().lower())
        or _describes_secret_contents(path)
    )


def _describes_secret_contents(path: Path) -> bool:
    """Return whether `path` is a note or a table that is named for secrets, not for a topic."""
    name_match = _NOTE_NAME.fullmatch(path.name)
    if not name_match or name_match["other_suffix"]:
        return False
    characters = unicodedata.normalize("NFD", name_match["stem"])
    stem = "".join(character for character in characters if not "\u0300" <= character <= "\u036f")
    words = " ".join(_WORD.findall(unicodedata.normalize("NFC", stem))).lower()
    if _TOPIC_WORD.search(words):
        return False
    if _SECRET_CONTENTS.search(words):
        return True
    ambiguous_match = _AMBIGUOUS_CONTENTS.fullmatch(words)
    if name_match["markup"]:
        return bool(ambiguous_match and ambiguous_match["owner"])
    return bool(ambiguous_match or _ACCOUNT_DATA.search(words))
