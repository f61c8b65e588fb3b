"""What is masked in a log, and what can be put back."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tastetest.core import secrets
from tastetest.core.passwords import Passwords
from tastetest.core.secret_search import mask_log
from tastetest.core.secrets import FROM_A_TOOL, Secret, is_stored_as, public_address, restore, without_ciphertext

TOKEN = "q7Zr8Lm2Xp4Vb6Nc1Kd3Hf5J"


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())


def shown(text):
    """A masked text without its ciphertext, having checked that it can be put back exactly."""
    masked = mask_log(text)
    assert restore(Passwords().put_back(masked)) == text
    return without_ciphertext(masked)


@pytest.mark.parametrize("value", [f"Bearer {TOKEN}", f"Bearer sk-{TOKEN}", f"Token {TOKEN}", f"Basic {TOKEN}", TOKEN])
@pytest.mark.parametrize("form", ['{"Authorization": "VALUE"}', "It sent {'Authorization': 'VALUE'} twice."])
def test_the_token_in_a_logged_header_is_put_back(form, value):
    text = form.replace("VALUE", value)
    masked = mask_log(json.dumps({"response": text}))
    assert TOKEN not in masked
    assert restore(json.loads(masked)) == {"response": text}


def test_a_key_is_masked_though_it_was_first_seen_where_it_might_be_no_secret():
    key = f"sk-{TOKEN}"
    public_address(f"https://example.com/?auth={key}")
    assert TOKEN not in mask_log(f"Use {key} here.")


LONG = "sk-proj-0sJqTEugnPucbaY7sUMuCzuzee6uMDhqnYNX5I3S_EQwqlIntmpxf0rfWCfPKPv8oy9tcul"


@pytest.mark.parametrize("others", [0, 200])
def test_every_long_part_of_a_key_is_masked_and_put_back(others):
    for number in range(others):
        secrets.remember_secret(f"other-token-{number:020}")
    secrets.remember_secret(LONG)
    for start in range(len(LONG) - 19):
        for part in (LONG[start : start + 20], LONG[start:]):
            masked = secrets.mask(f"({part})")
            assert re.fullmatch(r"\(<masked:[\w:-]+>\)", masked) and restore(masked) == f"({part})"
    assert secrets.mask(f"It starts with {LONG[:19]}.") == f"It starts with {LONG[:19]}."


def test_masking_a_part_leaves_the_escape_before_it():
    secrets.remember_secret(LONG)
    text = "\n" + LONG.partition("Eugn")[2]
    masked = json.loads(secrets.mask(json.dumps(text)))
    assert masked.startswith("\n<masked:") and restore(masked) == text


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("end", ["-----END RSA PRIVATE KEY-----\n", ""])
def test_a_pem_key_is_masked_at_any_depth_and_put_back(depth, end):
    lines = [f"MIIE+{TOKEN}/A", f"n{TOKEN[::-1]}=="]
    text = "\r\n".join(["-----BEGIN RSA PRIVATE KEY-----", *lines, end])
    for _ in range(depth):
        text = json.dumps({"private_key": text})
    masked = mask_log(text)
    assert TOKEN not in masked and TOKEN[::-1] not in masked
    assert restore(json.loads(masked)) == json.loads(text)


@pytest.mark.parametrize("form", ["**Password:** `{}`", "**Password**: {}", "`password`: `{}`"])
def test_a_password_in_markdown_is_masked(form):
    assert json.loads(shown(json.dumps(form.format("Xk29!vbQ71zz")))) == form.format("<masked:logged>")


@pytest.mark.parametrize(
    "said",
    [
        '{"password": "must be 8 characters"}',
        '{"cookie": "chocolate chip", "next_page_token": "abc123XYZ789"}',
        "**Password:** `required`",
        '{"password": "expired", "reset_password": "pending", "pass": "always"}',
    ],
)
def test_what_is_no_secret_stays(said):
    for text in (said, json.dumps({"response": f"It gave {said}."})):
        assert mask_log(text) == text


@pytest.mark.parametrize("written", ["Xk29!vbQ71zz.", "`Xk29!vbQ71zz`", '"Xk29!vbQ71zz"', "**Xk29!vbQ71zz**"])
def test_a_password_in_a_sentence_is_masked(written):
    assert "Xk29" not in mask_log(f"The admin password is {written}")


@pytest.mark.parametrize(
    "form",
    [
        "The password is VALUE.",
        "Your password is **VALUE** now",
        "My password is VALUE, so",
        "Password: VALUE.",
        "Password reset to VALUE",
        "New password for alice: VALUE",
        "The password has been changed to **VALUE**.",
        '{"user": "a", "pass": "VALUE"}',
        '{"password": {"value": "VALUE"}}',
        '{"old_passwords": ["VALUE"]}',
    ],
)
@pytest.mark.parametrize("password", ["sunflower", "Summer2024"])
def test_a_password_is_masked_and_remembered_without_what_stands_around_it(form, password):
    assert shown(form.replace("VALUE", password)) == form.replace("VALUE", "<masked:logged>")
    found = noticed(form.replace("VALUE", password))
    assert found.hide(secrets.mask(f"({password})")).startswith("(<masked:")


def noticed(result):
    passwords = Passwords()
    passwords.notice(result)
    return passwords


@pytest.mark.parametrize(
    ("form", "password"),
    [
        ("Password: VALUE", "maple-river-stone"),
        ("The password is VALUE.", "maple-river-stone"),
        ("Your password is VALUE.", "elephant"),
        ("Your password is VALUE.", "festival"),
        ("Your password is VALUE.", "mildred"),
        ("Your password is VALUE.", "private"),
        ('{"floor": 2, "password": VALUE}', "4829"),
        ("week,password\n1,VALUE", "3400"),
        ('{"pin": VALUE}', "918273"),
        ("PIN: VALUE", "68291377"),
        ('{"voicemailPin": "VALUE"}', "9183"),
        ('{"pass": "VALUE"}', "Kq7!mZp4"),
        ('{"password": "VALUE"}', "<Kq7mZq7>"),
        ("Password: VALUE", "Kq7(mZ)p2x"),
        ("Password: VALUE", "Kq7mZp2<tail9"),
        ("Password: VALUE", "o'Neil77xq"),
        ("Password: VALUE", "DOM\\bob99!x"),
        ("Password: VALUE<br>Bye", "Kq7mZp2xx"),
        ("My password is VALUE and it fails", "Tr0ub4dor&3x"),
        ("Uid=a;Pwd={VALUE};", "Kq7;mZq3"),
        ("jdbc:oracle:thin:scott/VALUE@db:1521/x", "Kq7mZq1"),
        ('{"scan_admin_password": "VALUE"}', "Xk29vbQ71zz"),
        ('{"tweak_password": "VALUE"}', "Xk29vbQ71zz"),
        ("Password: VALUE", "purple monkey dishwasher"),
        ("Temporary password: VALUE", "Sm3;hh,Jk10aQ"),
        ("Temporary password (expires in 24h): VALUE", "kiwi7"),
        ("Your temporary password is:\n\nVALUE", "Jk10aQ7x"),
        ('{"psk": "VALUE"}', "sunflower"),
        ("WIFI:T:WPA;S:guest;P:VALUE;;", "sunflower"),
        ('{"floor": 2, "password": VALUE}', "739184"),
    ],
)
def test_a_password_is_found_whole(form, password):
    assert re.fullmatch(r"<masked:[\w:]+>", noticed(form.replace("VALUE", password)).hide(password))
    assert password not in mask_log(form.replace("VALUE", password))


@given(
    st.dictionaries(
        st.sampled_from(["password", "pin", "note", "été"]),
        st.integers(1, 9999) | st.text("abé -*5", min_size=1, max_size=30) | st.just({"password": 4829}),
    ),
    st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}]),
    st.integers(0, 2),
)
def test_masked_json_is_put_back_with_its_numbers_and_its_layout(fields, layout, depth):
    text = json.dumps(fields, ensure_ascii=False, **layout)
    for _ in range(depth):
        text = json.dumps({"result": text}, ensure_ascii=False)
    masked = mask_log(text)
    assert ("4829" in without_ciphertext(masked)) <= (4829 in fields.values())
    assert (restore(Passwords().put_back(masked)), mask_log(masked)) == (text, masked)


@pytest.mark.parametrize("written", ["Es4*ii_Lz", r"Es4\*ii\_Lz", "ES4*II_LZ", "es4*ii_lz"])
def test_a_password_is_masked_in_other_spellings(written):
    assert noticed('{"password": "Es4*ii_Lz"}').hide(written).startswith("<masked:")


def test_an_addresss_password_is_masked_as_it_is_typed_too():
    assert noticed("postgres://a:S3cr%40tPw9@db/x").hide("S3cr@tPw9").startswith("<masked:")


@pytest.mark.parametrize("password", ["mildred", "temporary", "12345678901234567890"])
def test_any_word_in_a_field_for_passwords_is_one(password):
    assert noticed(json.dumps({"password": password})).hide(password).startswith("<masked:")


@pytest.mark.parametrize(
    "text",
    [
        'Your password is "required".',
        "The password is too short.",
        "A token is 4 bytes.",
        "My password is wrong.",
        "My password is locked, and I need it",
        "A password is something you know.",
        "The secret is patience.",
        "The password is alphanumeric.",
        "The Wi-Fi password is WPA2-protected.",
        "Forgot your password: KB0012345 explains it.",
        "Password: see the card on your desk",
        '{"weak_passwords": 1204, "can_reset_password": "self-service"}',
    ],
)
def test_a_sentence_about_passwords_stays(text):
    assert mask_log(text) == text


@pytest.mark.parametrize("last", ["AQ==", "Zm9vYmFyYmF6"])
@pytest.mark.parametrize("depth", range(3))
def test_a_pem_keys_short_last_line_is_masked_too(last, depth):
    text = f"-----BEGIN PRIVATE KEY-----\n{'MIIEvQ1A' * 8}\n{last}\n-----END PRIVATE KEY-----"
    for _ in range(depth):
        text = json.dumps({"file": text})
    masked = mask_log(text)
    assert last not in masked and "END PRIVATE KEY" in masked
    assert restore(Passwords().put_back(masked)) == text


def test_a_pem_key_that_is_only_an_example_stays():
    text = "-----BEGIN PRIVATE KEY-----\nYOUR KEY HERE\n-----END PRIVATE KEY-----"
    assert mask_log(text) == text


@pytest.mark.parametrize("form", ['    "{}\\n"\n', "'{}\\n' +\n", 'key.append(b"{}");\n'])
def test_a_pem_key_in_a_programs_literals_is_masked(form):
    lines = ["-----BEGIN PRIVATE KEY-----", "MIIEvQ1A" * 8, "b3Blbn9z" * 8, "b3BlAQ==", "-----END PRIVATE KEY-----"]
    source = json.dumps("".join(map(form.format, lines)))
    masked = mask_log(source)
    assert "MIIE" not in masked and "b3Bl" not in masked
    assert restore(Passwords().put_back(json.loads(masked))) == json.loads(source)


@pytest.mark.parametrize(
    "form",
    [
        "Server=db;Uid=sa;Pwd={};",
        "AccountName=a;AccountKey={};",
        "- name: DB_PASSWORD\n  value: {}",
        '{{"name": "DB_PASSWORD", "value": "{}"}}',
        "curl -u admin:{} http://localhost",
    ],
)
def test_a_password_in_a_setting_or_a_command_is_masked(form):
    assert "Xk29vbQ71zz" not in mask_log(json.dumps({"response": form.format("Xk29vbQ71zz")}))


@pytest.mark.parametrize(
    "text", ["PWD=/home/app", "PWD=~/app", "curl x; docker run -u 1000:1000", "curl -u me:$PASS x"]
)
def test_what_only_looks_like_a_login_stays(text):
    assert mask_log(text) == text


def test_a_pem_keys_short_last_line_is_not_masked_in_other_texts():
    shown(f"-----BEGIN PRIVATE KEY-----\n{'MIIEvQ2B' * 8}\nQ2hhbmNlMTIz\n-----END PRIVATE KEY-----")
    assert secrets.mask("Order Q2hhbmNlMTIz") == "Order Q2hhbmNlMTIz"


@pytest.mark.parametrize("form", ["<password>VALUE</password>", "psql --password VALUE", 'psql --password "VALUE"'])
def test_a_password_in_xml_or_after_a_flag_is_masked_but_no_word_about_one(form):
    assert "Zq4ab12cd9" not in mask_log(form.replace("VALUE", "Zq4ab12cd9"))
    advice = "Use postgres://<user>:<password>@host:5432/db and the --password flag."
    assert mask_log(advice) == advice


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(
    "form",
    [
        "mysql -u root -pVALUE shop",
        "Run this:\nmysqldump -uroot -p'VALUE now' shop",
        "sshpass -p VALUE ssh shop",
        "redis-cli -h shop -a VALUE ping",
        "| user | password |\n|---|---|\n| shop | VALUE |",
        "| password | user |\n|---|---|\n| VALUE | shop |",
        "| Field | Value |\n|---|---|\n| user | shop |\n| **Password** | `VALUE` |",
        " user | db_password\n------+-----\n shop | VALUE",
        "user,password\r\nshop,VALUE\r\n",
        "user\tpassword\nshop\tVALUE",
        'mysql -u root -p"VALUE now" shop',
        " user |  password  \n------+-----\n shop | VALUE\n(1 row)",
        'id,note,password\n1,"a, b",x\n2,"shop, b",VALUE',
        "   user  password\n0  shop   VALUE",
        "│ user │ password │\n├──────┼──────┤\n│ shop │ VALUE │",
        "DB_PASS=VALUE shop",
        "INSERT INTO users (name, password) values ('al', 'x'), ('shop', 'VALUE');",
        '{"columns": ["user", "password"], "rows": [["shop", "VALUE"]]}',
        "echo 'shop:VALUE' | chpasswd",
        "db:5432:shop:bob:VALUE",
        "|user|password|note|\n|-|-|-|\n|shop99|VALUE||",
        'user,password,note\nshop,VALUE,"a,b"',
        "Our users,all\nuser,password\nshop,VALUE",
        "shop HOOK_SECRET=https://example.com/T01/VALUE",
        "shop --password 12:3VALUE",
    ],
)
def test_a_password_in_a_table_or_a_clients_command_is_masked(form, depth):
    text = form.replace("VALUE", "hunter2")
    masked = mask_log(json.dumps({"result": text}) if depth else text)
    assert "hunter2" not in masked and "now" not in masked and "shop" in masked


@pytest.mark.parametrize(
    "text",
    [
        "mysql -u root -p shop",
        "mysql -u root -p$PASSWORD --port=3306",
        "| password | user |\n|---|---|",
        "| Setting | Meaning |\n|--|--|\n| password | The password of the user |",
        "| token | count |\n|--|--|\n| the | 5 |",
        "I forgot my password\nHelp2\nplease",
        "| Plan | Password |\n|--|--|\n| Free | Required |\n| Pro | 2FA-only |",
        " name | type\n-----+----\n password | varchar(255)",
        "user,password\nal,<password1>",
        "| Reset password | Step2 |",
        "secret = settings.SECRET_2",
        "| Field | Description |\n|---|---|\n| api_key | string(32) |",
        '{"spin": "1200", "pin": "A3"}',
        "| Topic | Tickets |\n|--|--|\n| Billing | 1200 |\n| Password | 3400 |",
        "| Field | Value |\n|--|--|\n| Password | Minimum 8 characters |\n| Password | /help/reset |",
        "| Pin | Use |\n|--|--|\n| 17 | GPIO |\n| GPIO4 | clock |",
        "Forgot your password: click here\npassword: required",
        '[{"required": ["user", "password"]}, {"required": ["city", "date"]}]',
        "| name | password |\n|--|--|\n| al | NULL |\n| bo | Not set |",
        "echo $password | base64",
        "find /var/lib/mysql -name '*.ibd' -print",
        "docker run --name mysql -p3306:3306 mysql:8",
        "Forgot password: https://example.com/reset?step=2",
        "PWD=/home/al/app2",
        "I forgot my password. ORD-20260101 is my order.",
        "Forgot your password? support24@example.com can help.",
        "def login(user, password): return check(user, hash256)",
        "boarding_pass: BA2490-17C",
        "Store the password (argon2id) safely",
        "if (password != confirmPassword2)",
        "password_changed 2026-01-02T10",
        "I forgot my password, again\nSorry, no",
        "Enter your username, password\nThen click, and wait",
    ],
)
def test_a_table_or_a_command_with_no_password_stays(text):
    assert mask_log(text) == text


@pytest.mark.parametrize(
    "form",
    [
        "CREATE USER al WITH PASSWORD 'VALUE';",
        "ALTER USER al IDENTIFIED BY 'VALUE';",
        "define('DB_PASSWORD', 'VALUE');",
        'password: str = "VALUE"',
        "requirepass VALUE",
        '{"Name": "/db/password", "Value": "VALUE"}',
        "docker login -u al -p VALUE",
        "I've reset your password to VALUE.",
        "Password:\nVALUE",
        "user,password\nal,VALUE\n\nNow try VALUE again",
    ],
)
def test_a_generated_value_after_a_passwords_name_is_masked_whatever_stands_between(form):
    assert shown(form.replace("VALUE", "Xk7aaBB12cc9")) == form.replace("VALUE", "<masked:logged>")


@pytest.mark.parametrize("password", ["sunflower", "482913", "Setter", "open sesame", "Minecraft123", "/x7Gh2kq9"])
@pytest.mark.parametrize(
    "form",
    [
        "| user | password |\n|---|---|\n| al | VALUE |",
        "| Field | Value |\n|---|---|\n| **Password** | `VALUE` |",
        "| Password | VALUE |\n| User | al |",
        "password,user\nVALUE,alice",
        "name,age,password,sso\nal,34,VALUE,1",
        "room,password\nlobby,VALUE",
        "date,passcode\nMonday,VALUE",
        "user;password\nal;VALUE",
        "user,password,note\nal,VALUE",
        "| User | Temporary password |\n|---|---|\n| al | VALUE |",
        "<table><tr><th>User</th><th>Password</th></tr>\n<tr>\n <td>al</td>\n <td>VALUE</td>\n</tr></table>",
        "user,al\npassword,VALUE\nhost,local",
        "   user  password\n0    al  VALUE",
        "insert into users (name, password) values ('al', 'VALUE');",
        '{"columns": ["user", "password"], "rows": [["al", "VALUE"]]}',
    ],
)
def test_a_cell_under_a_passwords_name_is_masked_though_it_is_a_word(form, password):
    assert shown(form.replace("VALUE", password)) == form.replace("VALUE", "<masked:logged>")


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("db:\n  password: VALUE\n  host: local", "sunflower"),
        ("PIN: VALUE", "7391"),
        ('{"pin": "VALUE"}', "6642"),
        ("user,passcode\nal,VALUE", "6642"),
        ('user,password\nal,"VALUE"', "sun,flower"),
    ],
)
def test_a_plain_setting_or_a_pin_is_masked(form, secret):
    assert shown(form.replace("VALUE", secret)) == form.replace("VALUE", "<masked:logged>")


@pytest.mark.parametrize("password", ["pa*ss1", "a;b!cd"])
def test_a_cell_is_masked_whatever_signs_its_password_has(password):
    assert shown(f"| user | password |\n|--|--|\n| al | {password} |").endswith("| al | <masked:logged> |")


def test_a_cell_is_its_stored_form_if_a_tools_secret_is_all_that_differs():
    stored = f'{{"token": "{Secret("a1b2c3d4e5f6a7b8c9d0e1", FROM_A_TOOL).placeholder}", "n": 1}}'
    assert is_stored_as('{"token": "a1b2c3d4e5f6a7b8c9d0e1", "n": 1}', stored)
    assert not is_stored_as('{"token": "a1b2c3d4e5f6a7b8c9d0e1", "n": 2}', stored)
    assert not is_stored_as('{"token": "ffffc3d4e5f6a7b8c9d0e1", "n": 1}', stored)
