"""allauth's pages are listed one by one, under the names that it reverses: there is no sign-up and no reset by mail."""

from allauth.mfa.base import views as mfa
from django.urls import path

from portal.accounts import login_views, mfa_views, views
from portal.ui.views import staff_view

own_account = staff_view()

urlpatterns = [
    path("login/", login_views.sign_in, name="account_login"),
    path("login/code/", login_views.enter_code, name="mfa_authenticate"),
    path("account/", own_account(mfa.index), name="mfa_index"),
    path("account/confirm/", own_account(login_views.confirm_password), name="account_reauthenticate"),
    path("account/password/", own_account(login_views.change_password), name="account_change_password"),
    path("account/app/", own_account(login_views.set_up_app), name="mfa_activate_totp"),
    path("account/app/remove/", own_account(mfa_views.remove_app), name="mfa_deactivate_totp"),
    path("account/codes/", own_account(mfa_views.show_recovery_codes), name="mfa_view_recovery_codes"),
    path("account/codes/renew/", own_account(mfa_views.renew_recovery_codes), name="mfa_generate_recovery_codes"),
    path("auth/user/add/", views.add_person, name="add_person"),
    path("auth/user/<int:pk>/password/", views.set_password, name="set_password"),
    path("auth/user/<int:pk>/app/reset/", views.reset_totp, name="reset_totp"),
    path("auth/group/add/", views.add_group, name="add_group"),
    path("auth/group/<int:pk>/delete/", views.delete_group, name="delete_group"),
]
