"""Fills in the onboarding form and the variable editor as a browser would, from the HTML that was served."""

import hashlib
import re

from bs4 import BeautifulSoup


def digest(secret):
    """A secret variable as the sandbox stores it."""
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"


class Editor:
    def __init__(self, client, url):
        self.client, self.served = client, []
        self._show(client.get(url, follow=True), url)

    def _show(self, response, url):
        self.url = response.redirect_chain[-1][0] if response.redirect_chain else url
        self.served.append(response.text)
        self.soup = BeautifulSoup(response.text, "html.parser")
        self.text = self.soup.main.get_text(" ", strip=True)
        self.fields = {"row": [each["value"] for each in self.soup.select("[name=row]")]}
        for each in self.soup.select("main input[name]:not([name=row], [disabled])"):
            if each.get("type") not in ("checkbox", "radio"):
                self.fields[each["name"]] = each.get("value", "")
            elif each.has_attr("checked"):
                self.fields[each["name"]] = each.get("value", "on")
        for each in self.soup.select("main option[selected]"):
            self.fields[each.find_parent("select")["name"]] = each["value"]
        for each in self.soup.select("main textarea"):
            self.fields[each["name"]] = re.sub(r"\r\n?|\n", "\r\n", each.text.removeprefix("\n"))

    def row(self, key, nth=0):
        return self.soup.select(f'[data-key="{key}"]')[nth]

    def set(self, key, /, **parts):
        row_id = self.row(key).select_one("[name=row]")["value"]
        self.fields |= {f"{row_id}-{part}": value for part, value in parts.items()}
        return self

    def value(self, key):
        """What the row's box shows."""
        return self.row(key).textarea.text.removeprefix("\n")

    def answer(self, key, label):
        [choice] = [each for each in self.row(key).select(".question label") if label in each.text]
        return self.set(key, answer=choice.input["value"])

    def autosave(self, **fields):
        assert self.client.post(self.url, self.fields | fields | {"action": "autosave"}).status_code == 204

    def press(self, action="submit", **fields):
        data, headers = self.fields | fields | {"action": action}, {"Referer": self.url}
        self._show(self.client.post(self.url, data, follow=True, headers=headers), self.url)
        return self
