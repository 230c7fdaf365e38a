"""Fills in the onboarding form and the variable editor as a browser would, from the HTML that was served."""

import hashlib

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
        for each in self.soup.select("main input[name]:not([name=row], [disabled]), main option[selected]"):
            if each.get("type") not in ("checkbox", "radio") or each.has_attr("checked"):
                self.fields[each.get("name") or each.find_parent("select")["name"]] = each.get("value", "on")
            if each.name == "input" and each.get("type") not in ("checkbox", "radio") and not each.has_attr("value"):
                self.fields[each["name"]] = ""

    def row(self, key, nth=0):
        return self.soup.select(f'[data-key="{key}"]')[nth]

    def set(self, key, /, **parts):
        row_id = self.row(key).select_one("[name=row]")["value"]
        self.fields |= {f"{row_id}-{part}": value for part, value in parts.items()}
        return self

    def press(self, action="submit", **fields):
        self._show(self.client.post(self.url, self.fields | fields | {"action": action}, follow=True), self.url)
        return self
